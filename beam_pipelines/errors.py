"""The failures that reach users as a message and an exit status instead of a traceback."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from beam_pipelines.wording import without_secrets


class _Told(Exception):
    """A message for the user, which may end in a log that others read."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class UsageError(_Told, ValueError):
    """Wrong flags or unusable input (exit status 2). The message names the file or flag and the remedy."""


class DryRun(UsageError):
    """Beam's --dry_run built the job and submitted nothing, so there is no dataset (exit status 0)."""


class JobError(_Told, RuntimeError):
    """The job could not finish (exit status 1). Its work is kept, so the same command resumes it."""


class DamageError(JobError):
    """Stored bytes do not match their checksum or their format."""


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Raises the SetupError of `transforms`, which knows nothing of this package, as a UsageError."""
    try:
        yield
    # Looked up, because reading a dataset must not import `transforms`.
    except getattr(sys.modules.get("transforms.errors"), "SetupError", ()) as error:
        raise UsageError(str(error)) from error.__cause__
