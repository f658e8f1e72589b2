"""Finding equal images for a job that deals samples out, while reading as little as it can.

Only samples whose sizes collide are read. Files in folders are told apart by their last bytes, and are read
whole only where those are equal too.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beam_pipelines import storage
from beam_pipelines.format.arrow import to_list, to_numpy
from beam_pipelines.format.shuffling import mix
from beam_pipelines.job.job import Job
from beam_pipelines.job.updating import earlier_manifest
from beam_pipelines.sources.base import Source
from beam_pipelines.sources.tfrecords.dataset import DatasetSource
from beam_pipelines.sources.trees.folder import NO_FILE, FolderSource
from beam_pipelines.stages.pages import FETCHED, UNREAD, entries_of, hash_contents, keys_of
from beam_pipelines.stages.plan.samples import load_pages
from beam_pipelines.stages.scan import Scan
from beam_pipelines.work.progress import begin_stage, count_progress

_STAGE = "Comparing"
_TAIL_BYTES = 4096


def seeks_copies(job: Job) -> bool:
    """With --dedupe, and in an update, the scan has hashed every image already."""
    is_hashed = job.options.selection.dedupe or earlier_manifest(job.options)
    return job.options.selection.deals and not (is_hashed or job.is_trial)


def mark_suspects(scans: Iterable[Scan], job: Job) -> Iterator[Scan]:
    """The same scans, each knowing which of its entries may have a copy."""
    if not job.work.is_open() or not (scans := list(scans)):
        return
    suspects = np.ones(sum(scan.entries for scan in scans), bool)
    # The sizes that other formats give include labels, or are those after compression, or are averages.
    if len(suspects) and _all_are(job, FolderSource, DatasetSource):
        pages = load_pages([page for scan in scans for page in scan.pages])
        suspects = _repeats(np.concatenate([to_numpy(page["size"]).copy() for page in pages]))
    begin_stage(job.work, _STAGE, total=int(suspects.sum()))
    for scan, some in zip(scans, _by_scan(suspects, scans), strict=True):
        yield replace(scan, suspects=some)


def hash_suspects(scan: Scan, job: Job) -> Scan:
    """Workers share this out."""
    assert scan.suspects is not None
    hashes = _hashes(scan, scan.suspects, job, whole=not _all_are(job, FolderSource))
    count_progress(job.work, _STAGE, int(scan.suspects.sum()))
    return replace(scan, suspects=None, hashes=hashes)


def find_copies(scans: Sequence[Scan], job: Job) -> np.ndarray:
    """For each entry, a hash that equal images share. It may be UNREAD for an image that has no copy."""
    if any(scan.hashes is None for scan in scans):  # The caller is not the graph.
        scans = [hash_suspects(scan, job) for scan in mark_suspects(scans, job)]
    hashes = np.concatenate([scan.hashes for scan in scans if scan.hashes is not None])
    if not _all_are(job, FolderSource):
        return hashes
    parts = zip(scans, _by_scan(_repeats(hashes), scans), strict=True)
    return np.concatenate([_hashes(scan, some, job, whole=True) for scan, some in parts])


def _hashes(scan: Scan, wanted: np.ndarray, job: Job, *, whole: bool) -> np.ndarray:
    source, hashes, start = job.inputs[scan.input].source, np.full(len(wanted), UNREAD, np.uint64), 0
    for page in load_pages(scan.pages) if wanted.any() else ():
        places = np.flatnonzero(wanted[start : start + len(page)] & to_numpy(page["fault"].is_null()))
        rows, partition = page.take(places), pickle.loads(page.schema.metadata[b"partition"])
        if FETCHED in rows.column_names:
            hashes[start + places] = to_numpy(rows[FETCHED])
        else:
            hashes[start + places] = (
                hash_contents(source, partition, entries_of(rows)) if whole else _hash_tails(source, rows)
            )
        start += len(page)
    return hashes


def _hash_tails(source: Source, rows: pa.Table) -> np.ndarray:
    tree, wrapper = source.tree, source.key_wrapper
    assert tree is not None

    def hash_tail(key_and_size: tuple[str, int]) -> bytes:
        key, size = key_and_size
        try:
            tail = storage.read_range(tree.locate(wrapper + key), max(size - _TAIL_BYTES, 0), _TAIL_BYTES)
        except NO_FILE:
            tail = b""  # Read makes it a reject.
        return hashlib.sha1(tail, usedforsecurity=False).digest()[:8]

    files = zip(keys_of(rows["key"]), to_list(rows["size"]), strict=True)
    tails = np.frombuffer(b"".join(storage.concurrently(hash_tail, files, at=tree.root)), "<u8")
    return tails ^ mix(to_numpy(rows["size"]))


def _all_are(job: Job, *kinds: type) -> bool:
    return all(type(found.source) in kinds for found in job.inputs)


def _repeats(values: np.ndarray) -> np.ndarray:
    """A mask of the values that occur several times, apart from 0."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts[codes] > 1) & (values != 0)


def _by_scan(values: np.ndarray, scans: Sequence[Scan]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([scan.entries for scan in scans])[:-1])
