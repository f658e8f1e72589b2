"""How a store fails, and the one policy for trying again."""

from __future__ import annotations

import errno
import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from beam_pipelines.errors import UsageError
from beam_pipelines.storage.paths import bucket_of
from beam_pipelines.storage.settings import ANONYMOUS, REQUESTER_PAYS
from beam_pipelines.wording import without_secrets

T = TypeVar("T")

PAUSES = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0)
"""Seconds before each further attempt, give or take a half."""
_MOST_DETAIL = 600


class StoreError(OSError):
    """A request failed. Never a PermissionError, which sources take for the fault of one sample."""


class StoreSetupError(StoreError, UsageError):
    """The client, the credentials, the bucket or the permission is missing. The message has the remedy.

    Like any UsageError it is a ValueError, so a read stays outside the `try` that takes those for damage.
    """

    def __str__(self) -> str:
        return without_secrets(str(self.strerror))


class PassingError(StoreError):
    """Throttling, a server's error or a broken connection."""

    def __init__(self, problem: object) -> None:
        super().__init__(errno.EIO, " ".join(str(problem).split()))


def persist(url: str, attempt: Callable[[], T]) -> T:
    """Repeats `attempt` while it raises PassingError, for about a minute."""
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except PassingError as error:
            if (pause := next(pauses, None)) is None:
                problem = f"{url} failed {len(PAUSES) + 1} times: {error.strerror}"
                raise StoreError(errno.EIO, problem) from None
            wait(pause)


def wait(pause: float) -> None:
    """For about that many seconds, so that workers which failed together do not ask again together."""
    time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))


def refusal(url: str, status: int, detail: str) -> OSError:
    """The error that an HTTP status stands for. `detail` is the store's own explanation."""
    detail = " ".join(detail.split()).rstrip(".")[:_MOST_DETAIL]
    if status == 404:
        return not_found(url)
    if status == 416:
        return StoreError(errno.ERANGE, f"{url} ends before the bytes asked for.")
    if status in (401, 403) or (status == 400 and "requester pays" in detail.lower()):
        remedy = (
            "Check the credentials and the bucket's permissions. If its readers pay for it, set "
            f"{REQUESTER_PAYS}={bucket_of(url)}."
        )
        return StoreSetupError(errno.EACCES, f"Access to {url} was refused ({detail}). {remedy}")
    if status in (408, 429) or (status >= 500 and status != 501):
        return PassingError(f"HTTP {status}, {detail}")
    return StoreError(errno.EIO, f"{url}: HTTP {status}, {detail}")


def not_found(url: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)


def no_bucket(url: str) -> StoreSetupError:
    return StoreSetupError(errno.ENXIO, f"There is no bucket {bucket_of(url)}. Check its name, or create it.")


def no_credentials(scheme: str, remedy: str) -> StoreSetupError:
    public = f"A public bucket needs none: set {ANONYMOUS}={scheme}://BUCKET."
    return StoreSetupError(errno.EACCES, f"There are no credentials for {scheme}://. {remedy} {public}")
