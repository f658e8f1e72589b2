"""The driver's side of one fused stage: it hands out input and state, and collects output."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Mapping
from typing import Any

from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.runners.portability.fn_api_runner import execution

# Small enough that workers finish together; large enough that a million tiny elements are few messages.
_PIECES_PER_WORKER = 256

TimerId = tuple[str, str]
Piece = tuple[str | TimerId, bytes]
"""Encoded elements and the transform they belong to, or encoded timers and their transform and family."""


class Stage:
    """What the bundles of a stage share. Arguments and results are plain values, to cross a pipe.

    Beam deals elements out once, so one slow share leaves the other workers idle. Here each of the
    `bundles` bundles starts with one piece of the input and takes another whenever it is free.
    """

    def __init__(
        self,
        context: execution.BundleContextManager,
        inputs: Mapping[str, execution.PartitionableBuffer],
        fired_timers: Mapping[TimerId, execution.PartitionableBuffer],
        workers: int,
    ) -> None:
        self._context = context
        self._state = context.execution_context.state_servicer
        self._lock = threading.Lock()
        if context.stage.is_stateful():
            workers = 1  # Beam does not partition by key, so two bundles would race for one key's state.
        pieces: deque[Piece] = deque((timer, b"".join(data)) for timer, data in fired_timers.items())
        for transform, buffer in inputs.items():
            parts = buffer.partition(1 if workers == 1 else workers * _PIECES_PER_WORKER)
            pieces.extend((transform, data) for part in parts for data in part if data)
        self.bundles = min(workers, len(pieces))
        self._first = {bundle: pieces.popleft() for bundle in range(self.bundles)}
        self._rest = pieces

    def descriptor(self) -> bytes:
        """The stage's transforms, as a serialised `ProcessBundleDescriptor`."""
        return self._context.process_bundle_descriptor.SerializeToString()

    def take(self, bundle: int) -> Piece | None:
        """The next piece of input for `bundle`, or None when there is no more."""
        with self._lock:
            return self._first.pop(bundle, None) or (self._rest.popleft() if self._rest else None)

    def abandon(self) -> None:
        """Drops the input that no bundle has taken yet."""
        with self._lock:
            self._first.clear()
            self._rest.clear()

    def put(self, producer: str | TimerId, data: bytes) -> None:
        """Keeps elements for later stages, or timers to fire."""
        with self._lock:
            if isinstance(producer, str):
                buffer = self._context.get_buffer(self._context.stage_data_outputs[producer], producer)
            else:
                buffer = self._context.get_buffer(self._context.stage_timer_outputs[producer][0], producer[0])
                if buffer.cleared:
                    buffer.reset()
            buffer.append(data)

    def state(self, method: str, key: bytes, *arguments: Any) -> Any:
        """Reads (`get_raw`) or changes (`append_raw`, `clear`) a side input or a DoFn's state."""
        result = getattr(self._state, method)(fn_api.StateKey.FromString(key), *arguments)
        return result if method == "get_raw" else None
