"""This process's share of the machine."""

from __future__ import annotations

import ctypes
import fcntl
import functools
import itertools
import os
import tempfile

from transforms.errors import SetupError


def default_threads() -> int:
    """Every CPU that we may use, unless OMP_NUM_THREADS says less, as in the local runner's workers."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(limit), cpus)) if limit.isdecimal() else cpus


def choose_gpu(device: str, count: int, framework: str) -> int | None:
    """Which of `count` GPUs this process takes, or None for the CPU. Processes take them in turn."""
    if device == "cpu" or (device == "auto" and not count):
        return None
    number = device.partition(":")[2]
    if int(number or 0) >= count:
        raise SetupError(
            f"The teacher cannot use {device}: {framework} sees {count} GPUs. "
            "Install its build for CUDA, or use --teacher_device cpu."
        )
    if number:
        return int(number)
    return _seat(os.getpid()) % count if count > 1 else 0


def cuda_device_count() -> int:
    """Asks the driver, for a framework that cannot."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return 0
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


@functools.cache
def _seat(pid: int) -> int:
    """The lowest number that no living process of this user holds. Beam does not number its workers."""
    # Not in the home folder, which a container's user may lack.
    stem = os.path.join(tempfile.gettempdir(), f"beam-pipelines-seat-{os.getuid()}-{os.uname().nodename}")
    for number in itertools.count():
        descriptor = os.open(f"{stem}-{number}", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break  # The descriptor stays open, and so the lock held, until the process ends.
        except BlockingIOError:
            os.close(descriptor)
    return number
