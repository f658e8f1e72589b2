"""Starting worker processes that never outlive the driver. A new interpreter imports this before Beam."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

from threadpoolctl import threadpool_limits

from beam_pipelines.runners.quiet import import_beam

_ONE_NATIVE_THREAD = dict.fromkeys(
    [
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "RAYON_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
    ],
    "1",
)
# These hold devices, locks or thread pools that do not work in a forked copy.
_UNFORKABLE_MODULES = ("tensorflow", "torch", "jax", "mxnet", "onnxruntime", "cupy", "pycuda", "numba.cuda")
# Not `multiprocessing`, which would run the user's script again in every worker.
_BOOTSTRAP = (
    f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as processes; "
    "processes.work(processes.Connection(int(sys.argv[1])), int(sys.argv[2]))"
)
_PR_SET_PDEATHSIG = 1


class Process:
    """A worker process and the only way to reach it: a socket pair, which has no address."""

    def __init__(self, pid: int, pipe: Connection, popen: subprocess.Popen[bytes] | None = None) -> None:
        self.pid = pid
        self.pipe = pipe
        self._popen = popen
        self._exit_code: int | None = None

    def exit_code(self, wait: bool = False) -> int | None:
        """None while the process runs; minus the signal's number if a signal ended it."""
        if self._popen:
            return self._popen.wait() if wait else self._popen.poll()
        if self._exit_code is None:
            try:
                ended, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
            except ChildProcessError:  # The program ignores SIGCHLD, so the system kept no status.
                ended, status = self.pid, 0
            if ended:
                self._exit_code = os.waitstatus_to_exitcode(status)
        return self._exit_code

    def kill(self) -> None:
        if self.exit_code() is None:
            os.kill(self.pid, signal.SIGKILL)


@contextlib.contextmanager
def worker_processes(count: int) -> Iterator[list[Process]]:
    """Starts `count` workers and kills them on leaving. Forking, where safe, saves each importing Beam."""
    processes: list[Process] = []
    forking = _may_fork()
    # Libraries that are already loaded do not read the environment again, so forks inherit a limit. It is
    # set before and lifted last, because OpenBLAS answers any change after a fork with spinning threads.
    with threadpool_limits(1) if forking else contextlib.nullcontext():
        try:
            with _interrupts_deferred():
                if forking:
                    _fork(count, processes)
                while len(processes) < count:
                    processes.append(_spawn())
            yield processes
        finally:
            with _interrupts_deferred():
                _stop(processes)


def work(pipe: Connection, driver: int) -> NoReturn:
    """The whole life of a worker process."""
    try:
        # Ctrl-C reaches the whole process group; the driver alone acts on it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        _die_with(driver)
        os.set_inheritable(pipe.fileno(), False)
        os.environ.update(_ONE_NATIVE_THREAD)
        import_beam()
        from beam_pipelines.runners.worker import serve

        serve(pipe, _flush_output)
    except (EOFError, ConnectionError):
        pass  # The driver has gone.
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # A forked worker must not unwind into the driver's code or run its exit handlers.


def _flush_output() -> None:
    """Writes out what has been printed, which a fork would repeat and a kill would lose."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _may_fork() -> bool:
    return (
        sys.platform == "linux"
        and threading.active_count() == 1
        and not any(name in sys.modules for name in _UNFORKABLE_MODULES)
    )


def _fork(count: int, processes: list[Process]) -> None:
    """Adds `count` forked workers to `processes`, or none if a native thread could have held a lock."""
    driver = os.getpid()
    _flush_output()
    for _ in range(count):
        ours, theirs = Pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # About threads, which are checked below.
            pid = os.fork()
        if pid == 0:
            try:
                for pipe in (ours, *(process.pipe for process in processes)):
                    pipe.close()
                _leave_the_driver_behind()
                work(theirs, driver)
            finally:
                os._exit(1)
        theirs.close()
        processes.append(Process(pid, ours))
        # Only now can we tell: libraries that are ready for a fork, like OpenBLAS, have just ended theirs.
        if len(processes) == 1 and _has_native_threads():
            _stop(processes)
            return


def _leave_the_driver_behind() -> None:
    gc.freeze()  # The collector would copy every shared page, and finalise the driver's garbage again.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _has_native_threads() -> bool:
    for _ in range(5):
        with contextlib.suppress(OSError):
            names = [(task / "comm").read_bytes() for task in Path("/proc/self/task").iterdir()]
            # Beam imports pyarrow, whose allocator has a thread and handles forks.
            if sum(not name.startswith(b"jemalloc") for name in names) == 1:
                return False
        time.sleep(0.004)  # A thread stays listed for a moment after it has ended.
    return True


def _spawn() -> Process:
    ours, theirs = Pipe()
    with theirs:
        popen = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | _ONE_NATIVE_THREAD,
        )
    return Process(popen.pid, ours, popen)


def _stop(processes: list[Process]) -> None:
    for process in processes:
        process.kill()
    while processes:
        process = processes.pop()
        process.exit_code(wait=True)
        process.pipe.close()


def _die_with(driver: int) -> None:
    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    # The kernel's way works even inside a native call that holds the interpreter lock.
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0):
        threading.Thread(target=watch, daemon=True).start()
    if os.getppid() != driver:
        os._exit(1)


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Holds Ctrl-C back here and, since the mask is inherited, in new workers until they ignore it."""
    with contextlib.ExitStack() as undo:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT):
            # The mask covers only this thread. A signal that another receives is sent here, to wait.
            handler = signal.signal(signal.SIGINT, lambda number, _: signal.raise_signal(number))
            undo.callback(signal.signal, signal.SIGINT, handler)
        yield
