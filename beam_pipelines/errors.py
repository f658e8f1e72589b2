"""The failures that reach users as a message and an exit status instead of a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


class UsageError(ValueError):
    """Wrong flags or unusable input (exit status 2). The message names the file or flag and the remedy."""


class DryRun(UsageError):
    """Beam's --dry_run built the job and submitted nothing, so there is no dataset (exit status 0)."""


class JobError(RuntimeError):
    """The job could not finish (exit status 1). Its work is kept, so the same command resumes it."""


class DamageError(JobError):
    """Stored bytes do not match their checksum or their format."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, naming the known word nearest to `word`; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def first_of(items: Sequence[object], shown: int) -> str:
    """A list for a message, such as "a, b and 7 more"."""
    rest = len(items) - shown
    return ", ".join(map(str, items[:shown])) + (f" and {rest:,} more" if rest > 0 else "")
