"""This process's share of the machine's CPUs and GPUs."""

from __future__ import annotations

import ctypes
import fcntl
import os
import tempfile
import zlib
from typing import NamedTuple

from transforms.errors import SetupError


def default_threads() -> int:
    """Every CPU that we may use, unless OMP_NUM_THREADS says less, as in the local runner's workers."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(limit), cpus)) if limit.isdecimal() else cpus


class Gpus(NamedTuple):
    """What a framework can use on this machine."""

    framework: str
    devices: tuple[str, ...] = ()
    is_cuda_build: bool = False

    @classmethod
    def cuda(cls, framework: str, count: int, is_cuda_build: bool) -> Gpus:
        return cls(framework, tuple(f"cuda:{number}" for number in range(count)), is_cuda_build)


class NoGpuError(SetupError):
    """A GPU was asked for, or was to be expected, and cannot be used."""


def choose_devices(asked: str, gpus: Gpus) -> list[str]:
    """Every GPU that fits what was asked, as `mps` or `cuda:N`. Without any, the CPU is used.

    Raises NoGpuError, also for `auto` where the machine has a GPU or the framework was built for one.
    """
    fitting = [device for device in gpus.devices if asked in ("auto", device, device.partition(":")[0])]
    if fitting or (asked == "auto" and not (gpus.is_cuda_build or cuda_device_count())):
        return fitting
    if asked == "mps":
        cause = "Only PyTorch on an Apple chip has MPS."
    elif gpus.devices:
        cause = f"It has {', '.join(gpus.devices)}."
    elif gpus.is_cuda_build:
        cause = (
            "It is built for CUDA, so this machine has no GPU, or lacks CUDA's libraries or a recent driver "
            "(on Dataflow, install-nvidia-driver:latest)."
        )
    else:
        cause = "Install its build for CUDA."
    raise NoGpuError(f"{gpus.framework} sees {len(gpus.devices)} GPUs. {cause}")


def cuda_device_count() -> int:
    """Asks the driver, for a framework that cannot."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return 0
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def private_path(name: str) -> str:
    """A path in a folder that the processes of this user on this machine share, and nobody else can enter."""
    # Not in the home folder, which a container's user may lack. Machines may share the temporary folder.
    machine = zlib.crc32(os.uname().nodename.encode())
    folder = os.path.join(tempfile.gettempdir(), f"teachers-{os.getuid()}-{machine:08x}")
    os.makedirs(folder, 0o700, exist_ok=True)
    found = os.lstat(folder)
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise SetupError(f"{folder} is open to other users. Remove it, or set TMPDIR to another folder.")
    return os.path.join(folder, name)


def lock(name: str) -> int:
    """A descriptor that holds the lock of that name until it is closed."""
    # NFS gives an exclusive lock only on a file that is open for writing.
    descriptor = os.open(private_path(f"{name}.lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
