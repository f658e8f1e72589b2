"""What paired images mean for splits: a split has them throughout or not at all, and shares none."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from beam_pipelines import storage
from beam_pipelines.format.arrow import to_list, to_numpy
from beam_pipelines.format.column import IMAGE
from beam_pipelines.format.digests import hash_blocks, hash_texts
from beam_pipelines.job.inputs import Input
from beam_pipelines.job.job import Job
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.large_files import read_image_file
from beam_pipelines.sources.tfrecords.dataset import DatasetSource
from beam_pipelines.stages.plan.labels import UNLISTED
from beam_pipelines.stages.plan.samples import Samples
from beam_pipelines.tables.annotations.partners import ask_about_parts
from beam_pipelines.tables.annotations.parts import below, wanted_in
from beam_pipelines.tables.parts.sets import Survey
from beam_pipelines.tables.sheet import column
from transforms.errors import BadImage
from transforms.formats.tiff_regions import LargeTiff
from transforms.paired import PAIRED_FILE, PairedImage

_TAIL_BYTES = 4096
_FILES_A_STEP = 4096


def ask_about_unlisted_parts(samples: Samples, job: Job) -> Samples:
    """The search for parts leaves the choice of files to the labels, but a split that they miss is kept."""
    labels = job.options.labels
    for input, found in enumerate(job.inputs) if UNLISTED in samples else ():
        rows = samples.remaining & (samples[UNLISTED] > 0) & (samples["input"] == input)
        if rows.any() and (labels.label_file or labels.label_regex or found.metadata):
            _ask_about_parts(np.sort(samples["key_hash"][rows]), found, job)
    return samples.with_columns({UNLISTED: None})


def _ask_about_parts(key_hashes: np.ndarray, found: Input, job: Job) -> None:
    if found.is_pattern or not (tree := found.source.tree):
        return

    def is_sample(path: str) -> bool:
        [wanted] = hash_texts([found.source.key_of(below(tree, path) or "")])
        return wanted in key_hashes[np.searchsorted(key_hashes, wanted) :][:1]

    survey = Survey(tree, wanted_in(found.source, job.options.source.exclude))
    ask_about_parts(survey, job.options.annotations, is_sample)


def refuse_unpaired_inputs(samples: Samples, job: Job) -> Samples:
    """It is about inputs that store their own. Where files are matched, an image without one is a reject."""
    names = {each.name for each in samples.findings.schema if each.kind == IMAGE}
    own, splits, left = samples.coded("own_split"), samples["split"], samples.remaining
    for name in sorted(names - {table.part for table in samples.findings.tables}):
        has = own.where([_stores(job.inputs[input], split, name) for input, split in own.values])
        if (lacking := left & ~has & np.isin(splits, splits[left & has])).any():
            row = int(np.argmax(lacking))
            raise question(
                f"{job.inputs[samples['input'][row]].path} has no paired image {name} for "
                f"{samples.key(row)}, which would share a split with samples that have one. Give it a split "
                "of its own, as in --input test=PATH, or do without.",
                [choice("--paired", "none")],
            )
    return samples


def _stores(found: Input, split: str, name: str) -> bool:
    source = found.source
    is_listed = any(each.name == name for each in source.schema)
    return is_listed and not (isinstance(source, DatasetSource) and source.lacks(name, split))


def shared_partners(samples: Samples) -> Iterator[np.ndarray]:
    """For each paired image that is a file, a hash that equal files share, or 0 where it ties nothing."""
    wide = samples.findings.wide
    for name in (name for name in (wide.types if wide else ()) if name.startswith(PAIRED_FILE)):
        paths = pa.chunked_array([column(batch, name).cast(pa.string()) for batch in wide or ()])
        hashes = _hashes(paths, to_numpy(paths.is_valid()), _tail)
        _, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        hashes = _hashes(paths, (counts[codes] > 1) & (hashes != 0), read_image_file)
        values, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
        # A blank target, or one that most samples have, shows no scene that could leak.
        for at in np.flatnonzero((counts > len(hashes) / 100) & (values != 0)).tolist():
            if counts[at] > len(hashes) / 2 or _is_blank(paths[int(firsts[at])].as_py()):
                hashes[hashes == values[at]] = 0
        yield hashes


def _hashes(paths: pa.ChunkedArray, wanted: np.ndarray, read: Callable[[str], bytes]) -> np.ndarray:
    def hashed(path: str) -> int:
        with contextlib.suppress(BadImage, FileNotFoundError, PermissionError):  # Read makes it a reject.
            data = read(path)
            return hash_blocks(data.blocks() if isinstance(data, LargeTiff) else [data])
        return 0

    hashes, rows = np.zeros(len(paths), np.uint64), np.flatnonzero(wanted)
    for start in range(0, len(rows), _FILES_A_STEP):
        some = to_list(paths.take(places := rows[start : start + _FILES_A_STEP]))
        hashes[places] = np.fromiter(storage.concurrently(hashed, some, at=some[0]), np.uint64)
    return hashes


def _tail(path: str) -> bytes:
    return storage.read_range(path, max(storage.stat(path).size - _TAIL_BYTES, 0), _TAIL_BYTES)


def _is_blank(path: str) -> bool:
    with contextlib.suppress(BadImage):
        return not np.ptp(PairedImage(read_image_file(path)).pixels(), axis=(0, 1)).any()
    return True
