"""Google Cloud Storage."""

from __future__ import annotations

import contextlib
import errno
import functools
import http.client
import os
from typing import Any

import google.auth
import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Blob, Bucket, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from beam_pipelines.storage import failures, streams
from beam_pipelines.storage.concurrency import THREADS
from beam_pipelines.storage.failures import PassingError, StoreSetupError, no_bucket, no_credentials, refusal
from beam_pipelines.storage.objects import ObjectStore, Page, split
from beam_pipelines.storage.paths import Stat, basename
from beam_pipelines.storage.settings import BILLING_PROJECT, REQUESTER_PAYS, Access

_BROKEN_CONNECTIONS = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    auth_errors.TransportError,
    DataCorruption,
    RetryError,
    ConnectionError,
    TimeoutError,
)
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


class GoogleStore(ObjectStore):
    def __init__(self, access: Access) -> None:
        # Or the client asks about each bucket from a thread of its own, only to label traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        if access.requester_pays and not access.billing_project:
            problem = f"{REQUESTER_PAYS} lists a gs:// bucket. Set {BILLING_PROJECT} to the paying project."
            raise StoreSetupError(errno.EINVAL, problem)
        self._payer = access.billing_project if access.requester_pays else None
        credentials: Any = AnonymousCredentials()
        if not (access.endpoint or access.is_anonymous):
            try:
                credentials, _ = google.auth.default(Client.SCOPE)  # It asks a slow machine again itself.
            except auth_errors.DefaultCredentialsError:
                raise no_credentials("gs", _LOG_IN) from None
        session = AuthorizedSession(credentials)
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * THREADS))
        address: Any = {"api_endpoint": access.endpoint} if access.endpoint else None
        self._client = Client(project=None, credentials=credentials, _http=session, client_options=address)

    def translate(self, url: str, error: Exception) -> OSError | None:
        if isinstance(error, _BROKEN_CONNECTIONS):
            return PassingError(error)
        if isinstance(error, GoogleAPICallError | InvalidResponse):
            answer: Any = error.response
            if answer.status_code == 404 and "bucket does not exist" in str(error):
                return no_bucket(url)
            return refusal(url, answer.status_code, _explanation(answer))
        if isinstance(error, auth_errors.GoogleAuthError):
            # A machine's own credentials give a broken connection as a refusal that is not retryable.
            if error.retryable or isinstance(error.__cause__, auth_errors.TransportError):
                return PassingError(error)
            problem = f"The credentials for {url} were refused ({error.args[0] if error.args else error})."
            return StoreSetupError(errno.EACCES, f"{' '.join(problem.split())} {_LOG_IN}")
        return None

    def head(self, url: str) -> Stat:
        blob = self._blob(url)
        blob.reload(retry=None)
        return Stat(basename(url), False, blob.size, str(blob.generation))

    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> Page:
        listing = self._client.list_blobs(
            self._bucket(prefix),
            prefix=split(prefix)[1],
            delimiter=delimiter or None,
            page_size=size,
            page_token=token,
            fields="items(name,size,generation),prefixes,nextPageToken",
            retry=None,
        )
        try:
            page = next(listing.pages)
        except GoogleAPICallError as error:
            if error.code == 404:
                raise no_bucket(prefix) from None
            raise
        files = [Stat(blob.name, False, blob.size, str(blob.generation)) for blob in page]
        return files + [Stat(name, True, 0, "") for name in page.prefixes], listing.next_page_token

    def get(self, url: str, span: range | None) -> bytes:
        wanted = {"start": span[0], "end": span[-1], "checksum": None} if span else {"checksum": "crc32c"}
        # Raw, or an object stored with Content-Encoding: gzip would ignore the range.
        return self._blob(url).download_as_bytes(raw_download=True, retry=None, **wanted)

    def put(self, url: str, data: bytes) -> None:
        self._blob(url).upload_from_string(data, "application/octet-stream", checksum="crc32c", retry=None)

    def delete(self, url: str) -> None:
        self._blob(url).delete(retry=None)

    def begin_upload(self, url: str) -> _Resumable:
        return _Resumable(self, url, self._blob(url))

    def copy(self, source: str, target: str) -> None:
        """A large object takes several requests, each of which hands on a token."""
        rewrite, token = functools.partial(self._blob(target).rewrite, self._blob(source), retry=None), None
        while token := self.ask(source, functools.partial(rewrite, token=token))[0]:
            pass

    def _blob(self, url: str) -> Blob:
        return self._bucket(url).blob(split(url)[1])

    def _bucket(self, url: str) -> Bucket:
        try:
            return self._client.bucket(split(url)[0], user_project=self._payer)
        except (IndexError, ValueError):
            raise no_bucket(url) from None


def _explanation(answer: requests.Response) -> str:
    """The body has the cause: as JSON, or for a download as plain text."""
    try:
        return str(answer.json()["error"]["message"])
    except (LookupError, TypeError, ValueError):
        return answer.text.strip() or answer.reason


class _Resumable:
    def __init__(self, store: GoogleStore, url: str, blob: Blob) -> None:
        self._translating = functools.partial(store.translating, url)
        # Only the client knows how much of a part has arrived, so here it does the retrying.
        retry = DEFAULT_RETRY.with_delay(failures.PAUSES[0]).with_timeout(2 * sum(failures.PAUSES) + 1)
        self._file = blob.open("wb", chunk_size=streams.PART_BYTES, retry=retry, checksum="crc32c")

    def add(self, part: bytes) -> None:
        with self._translating():
            self._file.write(part)

    def finish(self) -> None:
        with self._translating():
            self._file.close()

    def abort(self) -> None:
        # Left open, the writer would publish what it has once it is collected.
        with contextlib.closing(self._file._buffer), self._translating():
            self._file.terminate()
