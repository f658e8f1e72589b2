"""One copy of a model on each GPU, in a process that runs the batches of all the machine's workers.

The first worker to need the process starts it, and it ends when the last has gone. It runs one batch at a
time, so the GPU's memory does not grow with the workers, which go on decoding side by side. They reach it by
a Unix socket in a folder that only this user can enter.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Connection, wait
from typing import Any

import numpy as np

from transforms.errors import SetupError
from transforms.teachers.backends.base import Model
from transforms.teachers.child_process import child_command
from transforms.teachers.devices import lock, private_path
from transforms.teachers.failures import RemoteError, explained
from transforms.teachers.feed import Feed
from transforms.teachers.teacher import Teacher

Load = Callable[[Teacher], Model]


class SharedModel:
    """Stands for the model that `load` makes on the teacher's device. Both must pickle. Raises SetupError."""

    def __init__(self, load: Load, teacher: Teacher) -> None:
        self._address = private_path(hashlib.sha256(repr(teacher.instance_key()).encode()).hexdigest()[:12])
        self._load, self._teacher = load, teacher
        self._attach()

    def _attach(self) -> None:
        teacher = self._teacher
        failure = f"The teacher's process for {teacher.device} did not start"
        with explained(failure, "Check TMPDIR, or try --teacher_device cpu."), _turn_to_start(teacher.device):
            try:
                self._join(Client(self._address))
            except (FileNotFoundError, ConnectionError, EOFError):  # There is none, or it is just ending.
                self._join(_start(self._address, self._load, teacher))

    def _join(self, connection: Connection) -> None:
        self.feed: Feed = _reply(connection)
        self._lease = connection  # The process lives while any connection is open.

    def run(self, images: np.ndarray, feed: Feed) -> np.ndarray:
        """As `Model.run`."""
        if self._lease.closed:
            self._attach()
        try:
            # A connection for each batch, since a forked process would share one that was kept.
            with Client(self._address) as connection:
                _reply(connection)
                connection.send((images, feed))
                self.output, rows = _reply(connection)
        except (OSError, EOFError):
            self._lease.close()  # A runner that tries the batch again gets a new process.
            raise RuntimeError("the process that runs it on the GPU has died") from None
        return rows


@contextlib.contextmanager
def _turn_to_start(device: str) -> Iterator[None]:
    descriptor = lock(device.replace(":", "-"))
    try:
        yield
    finally:
        os.close(descriptor)


def _reply(connection: Connection) -> Any:
    if isinstance(reply := connection.recv(), Exception):
        connection.close()
        raise reply
    return reply


def _start(address: str, load: Load, teacher: Teacher) -> Connection:
    """The socket is made here with its first connection, so nobody has to wait for it to appear."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        connection = Client(address)
        # In a session of its own, so that it outlives this worker and leaves Ctrl-C to the others.
        process = subprocess.Popen(
            child_command(_serve),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
            # Or NVIDIA's libraries round float32 to 10 bits of mantissa, under every framework.
            env=os.environ | {"NVIDIA_TF32_OVERRIDE": "0"},
        )
        order = pickle.dumps((listener.fileno(), load, teacher))
    threading.Thread(target=process.communicate, args=[order], daemon=True).start()
    return connection


def _serve() -> None:
    """The process's side. A connection is greeted with the model's feed, or with why it did not load."""
    descriptor, load, teacher = pickle.load(sys.stdin.buffer)
    listener = socket.socket(fileno=descriptor)
    try:
        model = load(teacher)
        greeting = model.feed
    except SetupError as error:
        greeting = error
    connections: list[Connection] = []
    while True:
        for ready in wait([listener, *connections]):
            connection = ready if isinstance(ready, Connection) else Connection(listener.accept()[0].detach())
            try:
                if ready is listener:
                    connections.append(connection)
                    connection.send(greeting)
                else:
                    connection.send(_run(model, *connection.recv()))
            except (OSError, EOFError):
                connections.remove(connection)
                connection.close()
        if not connections:
            os.unlink(listener.getsockname())
            os._exit(0)  # Frameworks take up to a second to wind down.


def _run(model: Model, images: np.ndarray, feed: Feed) -> tuple[str, np.ndarray] | Exception:
    try:
        rows = np.asarray(model.run(images, feed), np.float32)
    except Exception as error:
        return error if isinstance(error, SetupError) else RemoteError(type(error).__name__, str(error))
    return model.output, rows
