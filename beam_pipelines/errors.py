"""The failures that reach users as a message and an exit status instead of a traceback."""

from __future__ import annotations


class UsageError(ValueError):
    """Wrong flags or unusable input (exit status 2). The message names the file or flag and the remedy."""


class DryRun(UsageError):
    """Beam's --dry_run built the job and submitted nothing, so there is no dataset (exit status 0)."""


class JobError(RuntimeError):
    """The job could not finish (exit status 1). Its work is kept, so the same command resumes it."""


class DamageError(JobError):
    """Stored bytes do not match their checksum or their format."""
