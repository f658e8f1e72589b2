"""One job an output."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from beam_pipelines import storage
from beam_pipelines.errors import UsageError

# The workers of a job that was just killed share its lock until they notice.
_PATIENCE_SECONDS = 1.5


@contextlib.contextmanager
def lock_output(output: str) -> Iterator[None]:
    """Creates the output folder and holds it. The lock is on the folder itself, and dies with the process."""
    if not storage.is_local(output):
        yield
        return
    created = not os.path.isdir(output)
    try:
        os.makedirs(output, exist_ok=True)
        descriptor = os.open(output, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"--output {output} cannot be used as a folder: {error.strerror}.") from None
    try:
        _acquire(descriptor, output)
        try:
            yield
        finally:
            if created:
                storage.remove_if_empty(output)
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, output: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"Another job is writing to {output}. Wait for it, or choose another --output."
                ) from None
            time.sleep(0.05)
        except OSError:
            return  # Some network file systems cannot lock. There, the later claim stops the earlier job.
        else:
            return
