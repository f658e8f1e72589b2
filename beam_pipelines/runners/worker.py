"""What a worker process does: take on the driver's settings, then run one bundle after another.

The driver sends `Settings` once, then a bundle's number for each bundle. The worker sends `(name,
arguments)`: "log", "done" or "failed", which get no answer, or a method of `Stage`, which gets its result.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import linecache
import logging
import logging.handlers
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NoReturn, cast

from apache_beam.internal import pickler
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.options.value_provider import RuntimeValueProvider

from beam_pipelines.runners.bundle import run_bundle
from beam_pipelines.runners.failures import WorkerFailed
from beam_pipelines.runners.stage import Stage

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Settings:
    """What Beam's local runner does not pass on to its workers."""

    options: dict[str, Any]
    log_levels: dict[str, int]
    cells: dict[str, Any]
    """The source of a notebook's cells, which is in no file, for tracebacks."""

    @classmethod
    def of_driver(cls, options: PipelineOptions) -> Settings:
        levels = {logger.name: logger.level for logger in _loggers() if logger.level}
        cells = {name: entry for name, entry in linecache.cache.copy().items() if entry[1:2] == (None,)}
        return cls(options.get_all_options(drop_default=True, retain_unknown_options=True), levels, cells)

    def apply(self) -> None:
        linecache.cache.update(self.cells)
        for name, level in self.log_levels.items():
            logging.getLogger(name).setLevel(level)
        options = PipelineOptions([], **self.options)
        RuntimeValueProvider.set_runtime_options(self.options)
        FileSystems.set_options(options)
        pickler.set_library(options.view_as(SetupOptions).pickle_library)


def serve(pipe: Connection, flush_output: Callable[[], None]) -> NoReturn:
    """Runs bundles until the driver kills this process or closes the pipe."""
    driver = _Driver(pipe)
    for logger in _loggers():
        logger.handlers.clear()
        logger.propagate = True
    logging.getLogger().addHandler(_LogForwarder(driver))
    pipe.recv().apply()
    keep_freed_memory()
    while True:
        bundle = pipe.recv()
        try:
            outcome: tuple[str, Any] = "done", run_bundle(cast(Stage, driver), bundle)
        except WorkerFailed as failure:
            outcome = "failed", failure
        flush_output()
        driver.tell(*outcome)


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back at once, and the next image faults each page in again."""
    with contextlib.suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


class _Driver:
    """Stands in for the driver's `Stage`. A DoFn's own threads may log and read side inputs."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.RLock()

    def tell(self, name: str, *arguments: Any) -> None:
        with self._lock:
            self._pipe.send((name, arguments))

    def ask(self, name: str, *arguments: Any) -> Any:
        with self._lock:
            self.tell(name, *arguments)
            return self._pipe.recv()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self.ask, name)


class _LogForwarder(logging.handlers.QueueHandler):
    """Sends records to the driver, whose handlers decide where they go."""

    def __init__(self, driver: _Driver) -> None:
        super().__init__(cast(Any, None))
        self._driver = driver

    def enqueue(self, record: logging.LogRecord) -> None:
        self._driver.tell("log", record)


def _loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]
