"""The worker's side of one fused stage: Beam's own bundle processor, fed by a `Stage` instead of gRPC."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.runners.portability.fn_api_runner.worker_handlers import FNAPI_RUNNER_CAPABILITIES
from apache_beam.runners.worker import data_plane, sdk_worker
from apache_beam.runners.worker.bundle_processor import BundleProcessor
from apache_beam.runners.worker.statecache import StateCache

from beam_pipelines.runners.failures import WorkerFailed
from beam_pipelines.runners.stage import Stage, TimerId


def run_bundle(stage: Stage, bundle: int) -> bytes:
    """Takes the stage's DoFns from setup to teardown; returns a serialised `ProcessBundleResponse`."""
    try:
        with _exceptions_not_logged():
            return _process(stage, bundle).SerializeToString()
    except (Exception, SystemExit) as error:
        if _began_as_interrupt(error):
            raise KeyboardInterrupt from None
        raise WorkerFailed.of(error) from None


def _began_as_interrupt(error: BaseException | None) -> bool:
    """Beam turns a Ctrl-C that lands inside a DoFn into a `RuntimeError`."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _began_as_interrupt(error.__context__)
    )


def _process(stage: Stage, bundle: int) -> fn_api.ProcessBundleResponse:
    name = f"bundle_{bundle}"
    state = sdk_worker.GlobalCachingStateHandler(StateCache(0), _State(stage))
    processor = BundleProcessor(
        FNAPI_RUNNER_CAPABILITIES,
        fn_api.ProcessBundleDescriptor.FromString(stage.descriptor()),
        state,
        data_plane.InMemoryDataChannelFactory(_Channel(stage, bundle)),
    )
    try:
        with state.process_instruction_id(name, []):
            residuals, needs_finalizing = processor.process_bundle(name)
        if needs_finalizing:
            processor.finalize_bundle()
        metrics = processor.monitoring_infos()
    finally:
        processor.shutdown()
    return fn_api.ProcessBundleResponse(residual_roots=residuals, monitoring_infos=metrics)


@contextlib.contextmanager
def _exceptions_not_logged() -> Iterator[None]:
    """Beam logs a DoFn's traceback before raising it. Whoever catches it decides what to show."""

    def keep(record: logging.LogRecord) -> bool:
        return not isinstance(record.msg, BaseException)

    logger = logging.getLogger("apache_beam.runners.common")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


class _Channel(data_plane.DataChannel):
    """Elements and timers, to and from the stage."""

    def __init__(self, stage: Stage, bundle: int) -> None:
        self._stage = stage
        self._bundle = bundle

    def input_elements(self, instruction_id: str, expected_inputs: Any, abort_callback: Any = None) -> Any:
        while piece := self._stage.take(self._bundle):
            consumer, data = piece
            if isinstance(consumer, str):
                yield fn_api.Elements.Data(transform_id=consumer, data=data)
            else:
                transform, family = consumer
                yield fn_api.Elements.Timers(transform_id=transform, timer_family_id=family, timers=data)

    def output_stream(self, instruction_id: str, transform_id: str) -> Any:
        return self._stream(transform_id)

    def output_timer_stream(self, instruction_id: str, transform_id: str, timer_family_id: str) -> Any:
        return self._stream((transform_id, timer_family_id))

    def close(self) -> None:
        pass

    def _stream(self, producer: str | TimerId) -> Any:
        def put(data: bytes) -> None:
            if data:
                self._stage.put(producer, data)

        return data_plane.ClosableOutputStream.create(put, put, 0)


class _State(sdk_worker.StateHandler):
    """Side inputs and DoFn state, which the driver holds."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def get_raw(self, state_key: Any, continuation_token: bytes | None = None) -> Any:
        return self._stage.state("get_raw", state_key.SerializeToString(), continuation_token)

    def append_raw(self, state_key: Any, data: bytes) -> Any:
        self._stage.state("append_raw", state_key.SerializeToString(), data)
        return sdk_worker._Future.done()

    def clear(self, state_key: Any) -> Any:
        self._stage.state("clear", state_key.SerializeToString())
        return sdk_worker._Future.done()

    def process_instruction_id(self, bundle_id: str) -> Any:
        return contextlib.nullcontext()

    def done(self) -> None:
        pass
