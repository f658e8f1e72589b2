"""Asking Dataflow about a job that was submitted, by this process or by one that has gone."""

from __future__ import annotations

import copy
import time
from typing import Any

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient
from google.api_core.exceptions import NotFound

from beam_pipelines.work.submission import Submission

POLL_SECONDS = 5.0
_ENDED = ("DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED")


class DataflowJob:
    """Beam's own way to wait prints every attempt's traceback, and takes a lost connection for a bug."""

    def __init__(self, submission: Submission, options: PipelineOptions) -> None:
        cloud = copy.deepcopy(options).view_as(GoogleCloudOptions)
        cloud.project, cloud.region = submission.project, submission.region
        self._client = DataflowApplicationClient(cloud)
        self._id = submission.id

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


def _ending(job: Any) -> str | None:
    state = job.current_state.name.removeprefix("JOB_STATE_")
    return state if state in _ENDED else None
