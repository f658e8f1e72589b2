"""How a job reaches its workers: through the work folder, so that the graph stays small."""

from __future__ import annotations

from apache_beam.internal import pickler

from beam_pipelines import storage
from beam_pipelines.job.job import Job
from beam_pipelines.work.folder import unseen


class SentJob:
    """Stands for a job in the graph, which Dataflow limits to 10 MB and which has a copy for every DoFn.

    A job grows with its class names, and with whatever its teacher closes over.
    """

    def __init__(self, job: Job) -> None:
        self.work = job.work
        self._stores = storage.store_settings()
        self._path = job.work.new_scratch("job")
        if job.work.is_claimed():  # Neither a job that has finished nor a dry run may write.
            storage.write(self._path, pickler.dumps(job))

    def receive(self) -> Job | None:
        """Points this worker at the launcher's stores, and fetches the job. None once the launch is over."""
        storage.use_store_settings(self._stores)
        try:
            return pickler.loads(storage.read(self._path))
        except FileNotFoundError:
            if self.work.is_open():
                raise unseen(f"--work_dir {self.work.folder}") from None
            return None
