"""The plan as workers see it: a file with a row for each sample, and tasks that name ranges of it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from beam_pipelines import storage
from beam_pipelines.stages.plan.census import Census
from beam_pipelines.stages.plan.column_file import ColumnFile
from beam_pipelines.stages.plan.decide import Assignments, Plan
from beam_pipelines.stages.plan.keys import Naming
from beam_pipelines.stages.scan import Page
from beam_pipelines.work.folder import load

NOWHERE = -1

# A task's cost is counted in bytes read, and a sample costs this many on top of its own.
_SAMPLE_COST = 4096
_MOST_COST = 32 << 20
_FEWEST_TASKS = 256
_LEAST_COST = 256 << 10
_LEAST_REMOTE_COST = 4 << 20  # Starting a task takes a few requests.
_ROWS_A_WRITE = 1 << 18


@dataclass(frozen=True)
class RowFile:
    """What the plan gave each sample, readable by range."""

    path: str
    dtype: np.dtype
    naming: Naming
    splits: list[str]
    labelled: bool
    columns: ColumnFile | None = None
    has_faces: bool = False
    """Equal entries are the faces of one photo."""
    keypoint_flips: tuple[int, ...] = ()

    def read(self, start: int, stop: int) -> np.ndarray:
        size = self.dtype.itemsize
        return np.frombuffer(storage.read_range(self.path, start * size, (stop - start) * size), self.dtype)


@dataclass(frozen=True)
class Task:
    """The entries `start` to `stop` of a page."""

    page: str
    start: int
    stop: int
    first_row: int
    """Of the page."""
    rows: RowFile


@dataclass(frozen=True)
class KeyFinder:
    """Finds the keys of a few rows again, so that the plan need not hold any."""

    pages: list[str]
    page_starts: np.ndarray
    rows: RowFile

    def keys(self, rows: np.ndarray) -> Iterator[str]:
        """`rows` must ascend."""
        numbers = np.searchsorted(self.page_starts, rows, side="right") - 1
        pairs = zip(numbers.tolist(), rows.tolist(), strict=True)
        for number, wanted in itertools.groupby(pairs, key=lambda pair: pair[0]):
            page: Page = load(self.pages[number])
            first, stop = self.page_starts[number : number + 2].tolist()
            repeats = self.rows.read(first, stop)["repeat"]
            for _, row in wanted:
                at, columns = row - first, page.columns
                yield self.rows.naming.key(page.input, columns.splits[at], columns.keys[at], int(repeats[at]))


def write_rows(path: str, plan: Plan, given: Assignments, covered: np.ndarray) -> tuple[RowFile, np.ndarray]:
    """The row file, and a mask of the rows left to convert. Those done or left out have no position in it."""
    views = int(given.views.max(initial=0)) + 1
    samples = len(given.labels)
    vectors = [(name, "<f4", column.shape[1:]) for name, column in given.numbers.items()]
    dtype = np.dtype(
        [("label", "<i8"), ("split", "<u2"), ("repeat", "<u4"), ("positions", "<i8", (views,)), *vectors]
    )
    positions = np.full((samples, views), NOWHERE)
    positions[plan.rows, given.views] = np.arange(len(plan.rows))
    pending = np.zeros(samples, bool)
    pending[plan.rows[~covered]] = True  # With any view missing, a sample is converted whole.
    positions[~pending] = NOWHERE
    with storage.publish(path) as file:
        for start in range(0, samples, _ROWS_A_WRITE):
            part = slice(start, start + _ROWS_A_WRITE)
            rows = np.empty(len(positions[part]), dtype)
            rows["label"], rows["split"] = given.labels[part], given.splits.codes[part]
            rows["repeat"], rows["positions"] = given.repeats[part], positions[part]
            for name, column in given.numbers.items():
                rows[name] = column[part]
            file.write(rows.tobytes())
    row_file = RowFile(path, dtype, given.naming, given.splits.values, labelled=plan.num_classes > 0)
    return row_file, pending


def cut_tasks(
    census: Census, pages: Sequence[str], rows: RowFile, pending: np.ndarray, *, remote: bool = False
) -> Iterator[Task]:
    """Tasks of like cost, in storage order, that together cover the pending rows."""
    total = int(census.sizes.sum(where=pending, dtype=np.int64)) + _SAMPLE_COST * int(pending.sum())
    target = min(max(total // _FEWEST_TASKS, _LEAST_REMOTE_COST if remote else _LEAST_COST), _MOST_COST)
    for page, (first, stop) in zip(pages, itertools.pairwise(census.page_starts.tolist()), strict=True):
        costs = (census.sizes[first:stop].astype(np.int64) + _SAMPLE_COST) * pending[first:stop]
        spent = np.concatenate([[0], np.cumsum(costs)])
        share = spent[-1] / max(1, round(spent[-1] / target))
        if not share:
            continue
        allowed = np.flatnonzero(census.may_start[first:stop])
        _, chosen = np.unique(spent[allowed] // share, return_index=True)
        for start, end in itertools.pairwise([*allowed[chosen].tolist(), stop - first]):
            if spent[end] > spent[start]:
                yield Task(page, start, end, first, rows)
