"""The note that a launch was handed to Dataflow, whose job outlives its launcher.

A lease cannot stand for such a job: it is silent while it waits for machines, and may have no launcher.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.work.folder import Work

_NAME = "submission"


class Submission(NamedTuple):
    """A job as Dataflow knows it."""

    project: str
    region: str
    id: str

    @property
    def page(self) -> str:
        return (
            f"https://console.cloud.google.com/dataflow/jobs/{self.region}/{self.id}?project={self.project}"
        )

    @property
    def cancel_command(self) -> str:
        return f"gcloud dataflow jobs cancel {self.id} --region={self.region} --project={self.project}"


def note_submission(work: Work, submission: Submission) -> None:
    storage.write(work.scratch(_NAME), json.dumps(submission).encode())


def read_submission(work: Work) -> Submission | None:
    try:
        return Submission(*json.loads(storage.read(work.scratch(_NAME))))
    except FileNotFoundError:
        return None


def forget_submission(work: Work) -> None:
    """Once Dataflow has said that the job is over."""
    storage.remove(work.scratch(_NAME))


def respect_submission(earlier: Work) -> None:
    """Raises UsageError if claiming the output might stop a Dataflow job."""
    if submission := read_submission(earlier):
        raise UsageError(
            f"The Dataflow job {submission.id} may still be writing to {earlier.output}. "
            "Run its command again to follow it, or cancel it and add --overwrite."
        )
