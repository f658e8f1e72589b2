"""A dataset's lists of keys with reasons: its rejects, and the repairs of its annotations."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.manifest import FileInfo
from beam_pipelines.job.history import datasets
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan import SavedPlan
from beam_pipelines.work.folder import Work, load

REPAIRS = "repairs.jsonl"


def write_list(work: Work, name: str, lines: Iterable[tuple[str, str]]) -> FileInfo:
    with work.staging.create(name) as file:
        for key, reason in lines:
            line = json.dumps({"key": key, "reason": reason}, ensure_ascii=False)
            # The bytes of a file name that is not UTF-8 become JSON escapes.
            file.write(line.encode("utf-8", "backslashreplace") + b"\n")
    return file.info()


def write_repairs(
    job: Job, saved: SavedPlan, repairs: Mapping[int, list[str]], written: np.ndarray
) -> tuple[dict[str, int], list[FileInfo]]:
    """Their counts, and their list if there are any. `repairs` and the mask `written` are by position."""
    rows = saved.plan.rows
    by_row = {int(rows[position]): repairs[position] for position in sorted(repairs) if written[position]}
    keys = saved.keys.keys(np.array(sorted(by_row), np.int64))
    lines = list(_inherited(job, saved, rows[written]))
    lines += [(key, reason) for key, row in zip(keys, sorted(by_row), strict=True) for reason in by_row[row]]
    counts = Counter(reason for _, reason in lines)
    return dict(counts.most_common()), [write_list(job.work, REPAIRS, lines)] if lines else []


def _inherited(job: Job, saved: SavedPlan, rows: np.ndarray) -> Iterator[tuple[str, str]]:
    """What the inputs that are datasets list for the samples of `rows`, under their new keys."""
    earlier: dict[tuple[int, str], list[str]] = {}
    for number, found in enumerate(job.inputs):
        for dataset in datasets([found]):
            if dataset.manifest.repairs and storage.exists(path := storage.join(dataset.root, REPAIRS)):
                for line in map(json.loads, storage.read(path).splitlines()):
                    earlier.setdefault((number, line["key"]), []).append(line["reason"])
    wanted = np.zeros(saved.keys.page_starts[-1], bool)
    wanted[rows] = True
    for path, first in zip(saved.keys.pages if earlier else (), saved.keys.page_starts, strict=False):
        page = load(path)
        for at in np.flatnonzero(wanted[first : first + len(page.key_hashes)]).tolist():
            key, split = page.columns.keys[at], page.columns.splits[at]
            for reason in earlier.pop((page.input, key), ()):
                yield saved.keys.rows.naming.key(page.input, split, key, 0), reason
