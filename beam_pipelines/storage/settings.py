"""Where the stores are. The clients read the environment, so Beam's flags and workers go through it too."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence

_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_DEFAULT_REGION", "STORAGE_EMULATOR_HOST")
_BEAM_FLAGS = {
    "endpoint_url": "AWS_ENDPOINT_URL_S3",
    "region_name": "AWS_DEFAULT_REGION",
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
"""Beam spells each with `--s3_` and with `--aws_`."""
VARIABLES = (*_ENDPOINTS, *_BEAM_FLAGS.values(), "AWS_PROFILE", "GOOGLE_APPLICATION_CREDENTIALS")


def endpoints() -> dict[str, str]:
    """The settings that may travel with a job: no secret is among them."""
    return {name: os.environ[name] for name in _ENDPOINTS if name in os.environ}


def adopt_endpoints(launchers: Mapping[str, str]) -> None:
    """Takes on the launcher's `endpoints`. A worker that has an address of its own for a store keeps it."""
    has_own = any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ)
    for name, value in launchers.items():
        if not (has_own and name.startswith("AWS_ENDPOINT_URL")):
            os.environ.setdefault(name, value)


@contextlib.contextmanager
def beam_settings(beam_args: Sequence[str]) -> Iterator[None]:
    """Applies Beam's S3 flags to this process and to those that it starts."""
    words = [word for argument in beam_args for word in argument.split("=", argument.startswith("--"))]
    given = {
        _BEAM_FLAGS[name]: value
        for flag, value in itertools.pairwise(words)
        if flag.startswith(("--s3_", "--aws_")) and (name := flag.partition("_")[2]) in _BEAM_FLAGS
    }
    before = {name: os.environ[name] for name in given if name in os.environ}
    os.environ.update(given)
    try:
        yield
    finally:
        for name in given:
            del os.environ[name]
        os.environ.update(before)
