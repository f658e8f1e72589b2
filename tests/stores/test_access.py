"""Who the clients say they are, and what they pass on of a refusal. The server is a stub on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import boto3
import google.auth
import pytest
from botocore.exceptions import CredentialRetrievalError
from google.auth import exceptions as auth_errors

from beam_pipelines import UsageError, storage
from beam_pipelines.storage import failures, settings, stores
from benchmarks.emulators import environment


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers))
        status, body = self.server.answer
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode() * (self.command != "HEAD"))

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(failures, "PAUSES", (0.001,) * len(failures.PAUSES))
    monkeypatch.setattr(settings, "_launchers", {})
    monkeypatch.setattr(stores, "_connected", {})
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answer = [], (200, "data")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        with mock.patch.dict(os.environ, environment(f"http://127.0.0.1:{server.server_port}"), clear=True):
            yield server
        server.shutdown()
        thread.join()


def drop_keys():
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]


def every_request(url):
    """Each is expected to be refused."""
    for call in (
        storage.read,
        storage.stat,
        storage.list_dir,
        storage.remove,
        lambda url: storage.write(url, b"x"),
    ):
        with pytest.raises(storage.StoreSetupError):
            call(url)
    with pytest.raises(storage.StoreSetupError):
        storage.move(url, f"{url}2")


CAUSE = "robot@example.com does not have storage.objects.get access"
PAYS = "Bucket is a requester pays bucket but no user project provided."


@pytest.mark.parametrize("call", [storage.read, storage.list_dir])
@pytest.mark.parametrize(
    ("scheme", "status", "body", "expected"),
    [
        ("gs", 403, json.dumps({"error": {"message": CAUSE}}), CAUSE),
        ("gs", 403, CAUSE, CAUSE),
        ("gs", 400, json.dumps({"error": {"message": PAYS}}), "no user project.*REQUESTER_PAYS=gs://bkt"),
        ("s3", 403, f"<Error><Code>AccessDenied</Code><Message>{CAUSE}</Message></Error>", CAUSE),
    ],
    ids=range(4),
)
def test_a_refusal_is_a_usage_error_with_the_stores_explanation(server, call, scheme, status, body, expected):
    server.answer = status, body
    with pytest.raises(UsageError, match=f"^Access to {scheme}://bkt/a.*{expected}"):
        call(f"{scheme}://bkt/a")


@pytest.mark.parametrize("scheme", ["gs", "s3"])
@pytest.mark.parametrize("bucket", ["paid", "own"])
def test_every_request_agrees_to_pay_but_only_for_the_listed_buckets(server, scheme, bucket):
    os.environ |= {settings.REQUESTER_PAYS: "gs://paid/, s3://paid", settings.BILLING_PROJECT: "purse"}
    server.answer = 403, ""
    every_request(f"{scheme}://{bucket}/a")
    pays = [
        "userProject=purse" in path or headers["x-amz-request-payer"] == "requester"
        for path, headers in server.requests
    ]
    assert pays == [bucket == "paid"] * 6


def test_google_needs_the_project_that_pays(server):
    os.environ[settings.REQUESTER_PAYS] = "gs://paid"
    with pytest.raises(UsageError, match=settings.BILLING_PROJECT):
        storage.read("gs://paid/a")


def test_only_an_anonymous_bucket_is_asked_without_a_signature(server):
    os.environ[settings.ANONYMOUS] = "s3://open"
    assert storage.read("s3://open/a") == storage.read("s3://own/a") == b"data"
    assert ["Authorization" in headers for _, headers in server.requests] == [False, True]


def test_googles_credentials_are_not_looked_up_for_an_anonymous_bucket(server, monkeypatch):
    """Only connects, which sends nothing."""
    del os.environ["STORAGE_EMULATOR_HOST"]
    monkeypatch.setattr(google.auth, "default", mock.Mock(side_effect=auth_errors.DefaultCredentialsError))
    with pytest.raises(UsageError, match=f"no credentials.*{settings.ANONYMOUS}"):
        storage.store_of("gs://open/a")
    os.environ[settings.ANONYMOUS] = "gs://open"
    storage.store_of("gs://open/a")
    assert google.auth.default.call_count == 1


def test_a_worker_takes_the_launchers_settings_and_keeps_its_environment(server):
    os.environ |= {settings.ANONYMOUS: "s3://open", settings.REQUESTER_PAYS: "gs://paid"}
    os.environ[settings.BILLING_PROJECT] = "purse"
    launchers = storage.store_settings()
    assert "dummy" not in launchers.values()
    for name in launchers:
        del os.environ[name]
    drop_keys()
    before = dict(os.environ)
    storage.use_store_settings(launchers)
    assert dict(os.environ) == before
    for url in ("s3://open/a", "gs://paid/a"):  # Checked first, so that no request can leave this machine.
        assert settings.access_to(url).endpoint == f"http://127.0.0.1:{server.server_port}"
    assert storage.store_of("s3://open").client.meta.endpoint_url.startswith("http://127.0.0.1")
    assert storage.store_of("gs://paid")._client.api_endpoint.startswith("http://127.0.0.1")
    assert storage.read("s3://open/a") == storage.read("gs://paid/a") == b"data"
    assert "userProject=purse" in server.requests[-1][0]


def test_a_workers_own_address_for_a_store_wins(server):
    storage.use_store_settings({"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1"})
    assert settings.access_to("s3://own").endpoint == os.environ["AWS_ENDPOINT_URL"]


def test_a_slow_answer_about_credentials_is_asked_for_again(server, monkeypatch):
    answers = [None, CredentialRetrievalError(provider="role", error_msg="timed out"), object()]
    monkeypatch.setattr(boto3.Session, "get_credentials", mock.Mock(side_effect=answers))
    assert storage.read("s3://own/a") == b"data"
    assert boto3.Session.get_credentials.call_count == 3


def test_having_no_credentials_is_said_after_a_few_tries(server, monkeypatch):
    monkeypatch.setattr(boto3.Session, "get_credentials", mock.Mock(return_value=None))
    with pytest.raises(UsageError, match=r"^There are no credentials.*aws configure"):
        storage.read("s3://own/a")
    assert (boto3.Session.get_credentials.call_count, server.requests) == (4, [])


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_failed_renewal_of_credentials_is_tried_again(server, scheme):
    failure = CredentialRetrievalError(provider="role", error_msg="timed out")
    if scheme == "gs":
        failure = auth_errors.RefreshError("timed out")
        failure.__cause__ = auth_errors.TransportError("timed out")
    url = f"{scheme}://own/a"
    assert storage.store_of(url).ask(url, mock.Mock(side_effect=[failure, failure, "answer"])) == "answer"
