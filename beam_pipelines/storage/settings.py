"""Where the stores are and how they are entered: from the environment, Beam's flags, or a job's launcher."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from beam_pipelines.storage.paths import basename, bucket_of

ANONYMOUS = "BEAM_PIPELINES_ANONYMOUS"
REQUESTER_PAYS = "BEAM_PIPELINES_REQUESTER_PAYS"
"""Each lists buckets, as `gs://one,s3://two`."""
BILLING_PROJECT = "BEAM_PIPELINES_BILLING_PROJECT"

_S3_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_PUBLIC = (
    *_S3_ENDPOINTS,
    "AWS_DEFAULT_REGION",
    "STORAGE_EMULATOR_HOST",
    ANONYMOUS,
    REQUESTER_PAYS,
    BILLING_PROJECT,
)
_BEAM_FLAGS = {
    "endpoint_url": "AWS_ENDPOINT_URL_S3",
    "region_name": "AWS_DEFAULT_REGION",
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
"""Beam spells each with `--s3_` and with `--aws_`."""
_IDENTITY = (*_BEAM_FLAGS.values(), "AWS_PROFILE", "GOOGLE_APPLICATION_CREDENTIALS")

_launchers: Mapping[str, str] = {}


class Access(NamedTuple):
    """How to reach a bucket. Buckets that agree in all of it share a client."""

    scheme: str
    endpoint: str | None
    region: str | None
    is_anonymous: bool
    requester_pays: bool
    billing_project: str | None
    identity: int
    """Changes with the credentials in the environment, which the clients read themselves."""


def access_to(url: str) -> Access:
    scheme, given = url.partition("://")[0], store_settings()
    if any(name in given for name in _S3_ENDPOINTS):  # This machine's own address for the store wins.
        given |= dict.fromkeys(set(_S3_ENDPOINTS) - set(given), "")
    setting = {**_launchers, **given}.get

    def is_listed(name: str) -> bool:
        entries = setting(name, "").replace(",", " ").split()
        return not {bucket_of(url), basename(bucket_of(url))}.isdisjoint(map(bucket_of, entries))

    endpoints = ("STORAGE_EMULATOR_HOST",) if scheme == "gs" else _S3_ENDPOINTS
    return Access(
        scheme,
        next(filter(None, map(setting, endpoints)), None),
        setting("AWS_DEFAULT_REGION"),
        is_listed(ANONYMOUS),
        is_listed(REQUESTER_PAYS),
        setting(BILLING_PROJECT),
        hash(tuple(map(os.environ.get, _IDENTITY))),
    )


def store_settings() -> dict[str, str]:
    """The settings that may travel with a job: no secret is among them."""
    return {name: os.environ[name] for name in _PUBLIC if name in os.environ}


def use_store_settings(launchers: Mapping[str, str]) -> None:
    """On a worker: takes the launcher's `store_settings` wherever the environment has none of its own."""
    global _launchers
    _launchers = {} if launchers == store_settings() else launchers


@contextlib.contextmanager
def beam_settings(beam_args: Sequence[str]) -> Iterator[None]:
    """Applies Beam's S3 flags to this process and to those that it starts."""
    given: dict[str, str | None] = {variable: value for variable, value, _ in _s3_flags(beam_args)}
    if "AWS_ACCESS_KEY_ID" in given:  # A token in the environment belongs to another key.
        given.setdefault("AWS_SESSION_TOKEN", None)
    before = {name: os.environ.get(name) for name in given}
    _set_variables(given)
    try:
        yield
    finally:
        _set_variables(before)


def without_credentials(beam_args: Sequence[str]) -> list[str]:
    """Beam's flags less the keys. A cluster stores a job's flags and shows them to all who see the job."""
    secret = {at for variable, _, span in _s3_flags(beam_args) if variable not in _PUBLIC for at in span}
    return [argument for at, argument in enumerate(beam_args) if at not in secret]


def _s3_flags(beam_args: Sequence[str]) -> Iterator[tuple[str, str, range]]:
    """The variable that each flag stands for, its value, and which of the arguments it takes up."""
    for at, argument in enumerate(beam_args):
        flag, equals, value = argument.partition("=")
        if flag.startswith(("--s3_", "--aws_")) and (variable := _BEAM_FLAGS.get(flag.partition("_")[2])):
            if equals:
                yield variable, value, range(at, at + 1)
            elif at + 1 < len(beam_args):
                yield variable, beam_args[at + 1], range(at, at + 2)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
