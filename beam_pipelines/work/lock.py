"""One job an output: a lock on one machine, and a lease between machines that share an object store.

The lease is best effort. Should two jobs get past it, the later claim stops the earlier job.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.work.folder import Work
from beam_pipelines.work.progress import last_heard

# The workers of a job that was just killed share its lock until they notice.
_PATIENCE_SECONDS = 1.5
LEASE_SECONDS = 300


@contextlib.contextmanager
def lock_output(output: str) -> Iterator[None]:
    """Creates the output folder and holds it. The lock is on the folder itself, and dies with the process."""
    if not storage.is_local(output):
        with open(storage.machine_path(output), "wb") as stand_in:
            _acquire(stand_in.fileno(), output)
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


@contextlib.contextmanager
def lease_output(work: Work) -> Iterator[None]:
    """Tells other machines that this launch is writing. Its workers' progress reports renew the lease.

    A thread that renewed it would keep the local runner from forking, and would end with the launcher.
    """
    if storage.is_local(work.output):
        yield
        return
    storage.write(work.scratch("lease"), json.dumps([*_this_machine(work), time.time()]).encode())
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # It runs out by itself.
            storage.remove(work.scratch("lease"))


def respect_lease(earlier: Work) -> None:
    """Raises UsageError if the launch that claimed the output seems to be at work. Hold the lock first."""
    if storage.is_local(earlier.output):
        return
    try:
        host, lock, taken = json.loads(storage.read(earlier.scratch("lease")))
    except FileNotFoundError:
        return
    if (host, lock) == _this_machine(earlier):
        return  # It would still have the lock if it were alive.
    silence = max(time.time() - max(taken, last_heard(earlier)), 0)
    if silence < LEASE_SECONDS:
        raise UsageError(
            f"Another job, started on {host}, was writing to {earlier.output} {silence:.0f} s ago. "
            "Wait for it, or choose another --output. "
            f"If it has died, try again in {LEASE_SECONDS - silence:.0f} s."
        )


def _this_machine(work: Work) -> tuple[str, str]:
    return socket.gethostname(), storage.machine_path(work.output)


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
