"""Where the stores are. The clients read the environment, so Beam's flags and workers go through it too."""

from __future__ import annotations

import contextlib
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
    secret = {at for variable, _, span in _s3_flags(beam_args) if variable not in _ENDPOINTS for at in span}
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
