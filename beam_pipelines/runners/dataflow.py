"""Submitting a pipeline to Dataflow, and asking about a job, which an earlier process may have submitted."""

from __future__ import annotations

import contextlib
import copy
import logging
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.runners.dataflow.internal.apiclient import (
    DataflowApplicationClient,
    DataflowJobAlreadyExistsError,
)
from google.api_core.exceptions import GoogleAPIError, NotFound
from google.auth.exceptions import GoogleAuthError

from beam_pipelines.errors import UsageError

POLL_SECONDS = 5.0
_ENDED = ("DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED")


def submit(pipeline: beam.Pipeline) -> Any:
    """Beam's result, without waiting for it. Raises UsageError."""
    with _without_beam_warnings(), service_errors("Dataflow did not take the job"):
        return pipeline.run()


class DataflowJob:
    """Beam's own way to wait prints every attempt's traceback, and takes a lost connection for a bug."""

    def __init__(self, project: str, region: str, id: str, options: PipelineOptions) -> None:
        cloud = copy.deepcopy(options).view_as(GoogleCloudOptions)
        cloud.project, cloud.region = project, region
        self._client = DataflowApplicationClient(cloud)
        self._id = id

    def ending(self) -> str | None:
        """How the job ended, such as DONE or FAILED; None while it has not. Asks once."""
        try:
            # Beam would retry even "not found", for minutes.
            return _ending(DataflowApplicationClient.get_job.__wrapped__(self._client, self._id))
        except NotFound:  # Dataflow keeps a job for some weeks.
            return "FORGOTTEN"

    def wait(self) -> str:
        """The job's `ending`. Beam retries a question that fails."""
        while (ending := _ending(self._client.get_job(self._id))) is None:
            time.sleep(POLL_SECONDS)
        return ending

    def errors(self) -> list[str]:
        """The job's error messages, oldest first."""
        texts, token = [], None
        while token != "":
            messages, token = self._client.list_messages(
                self._id, page_token=token, minimum_importance="JOB_MESSAGE_ERROR"
            )
            texts += [message.message_text for message in messages]
        return texts


@contextlib.contextmanager
def service_errors(what: str, remedy: str = "", kind: type[Exception] = UsageError) -> Iterator[None]:
    try:
        yield
    except (DataflowJobAlreadyExistsError, GoogleAPIError, GoogleAuthError, OSError) as error:
        raise kind(f"{what}: {error}\n{remedy}".strip()) from None


@contextlib.contextmanager
def _without_beam_warnings() -> Iterator[None]:
    """Beam warns that any wheel may not suit the workers, and logs a refusal twice before raising it."""
    names = ("portability.stager", "dataflow.internal.apiclient")
    loggers = [logging.getLogger(f"apache_beam.runners.{name}") for name in names]

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR and "binary-compatible" not in str(record.msg)

    for logger in loggers:
        logger.addFilter(is_news)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_news)


def _ending(job: Any) -> str | None:
    state = job.current_state.name.removeprefix("JOB_STATE_")
    return state if state in _ENDED else None
