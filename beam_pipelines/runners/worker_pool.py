"""Beam's pool of Python workers, on loopback. Its own listens everywhere, and runs what it is sent."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer


@contextlib.contextmanager
def worker_pool(*, processes: bool, port: int = 0) -> Iterator[str]:
    """Gives the pool's address. Its workers are new processes, or else threads of this one."""
    server = grpc.server(ThreadPoolExecutor())
    pool = _SharedPool(processes)
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    port = server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(grace=1).wait()


class _SharedPool(BeamFnExternalWorkerPoolServicer):
    """Task managers number their workers alike, so Beam's pool lets the first to finish kill another's."""

    def __init__(self, processes: bool) -> None:
        super().__init__(use_process=processes)
        self._users: Counter[str] = Counter()
        self._lock = threading.Lock()

    def StartWorker(self, request: Any, context: Any) -> Any:
        with self._lock:
            self._users[request.worker_id] += 1
            return super().StartWorker(request, context)

    def StopWorker(self, request: Any, context: Any) -> Any:
        with self._lock:
            self._users[request.worker_id] -= 1
            if self._users[request.worker_id] > 0:
                return beam_fn_api_pb2.StopWorkerResponse()
            del self._users[request.worker_id]
            return super().StopWorker(request, context)
