"""The CPU time of the work that only one process can do, which limits what more cores can gain."""

from __future__ import annotations

import gc
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from beam_pipelines.job.job import make_job
from beam_pipelines.options import Options
from beam_pipelines.runners.worker import keep_freed_memory
from beam_pipelines.stages.assemble import assemble
from beam_pipelines.stages.commit import commit
from beam_pipelines.stages.convert import convert_task
from beam_pipelines.stages.planning import plan_tasks
from beam_pipelines.stages.scan import list_parts, scan_part
from beam_pipelines.stages.tally import tally
from beam_pipelines.stages.write import writer_for
from benchmarks.race import convert, measure


def serial_seconds(rec: Path, output: Path) -> dict[str, float]:
    """Runs the stages one by one. The launch is all of a job of the file's first few faces."""
    with rec.open("rb") as file:
        (few := output.with_name("few.rec")).write_bytes(file.read(50_000))
    seconds = {"launch": min(_whole_job(few, output) for _ in range(3))}

    def timed(name: str, stage: Callable[[], Any]) -> list[Any]:
        start = time.process_time()
        results = list(stage() or ())
        seconds[name] = time.process_time() - start
        return results

    gc.set_threshold(50_000)  # As the command does,
    keep_freed_memory()  # and its workers.
    job = make_job(Options.from_flags(input=rec, output=output), steps=())
    job.work.claim()
    scans, writer = [scan_part(part, job) for part in list_parts(job)], writer_for(job)
    for task in timed("plan", lambda: plan_tasks(scans, job)):
        list(convert_task(task, writer, job))
    writer.flush()
    receipts = [receipt for shard in timed("tally", lambda: tally(job)) for receipt in assemble(shard, job)]
    timed("commit", lambda: commit(receipts, job))
    return seconds


def _whole_job(input: Path, output: Path) -> float:
    lap = measure(convert(input, output, "--direct_num_workers=1"))
    shutil.rmtree(output)
    return lap.cpu_seconds
