"""Making keys unique, with the shortest prefix that does it."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from beam_pipelines.format.arrow import texts
from beam_pipelines.format.digests import hash_texts
from beam_pipelines.format.privacy import public_names
from beam_pipelines.format.shuffling import mix, rank_in_groups
from beam_pipelines.format.splits import TRAIN
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.samples import Samples
from beam_pipelines.wording import without_secrets


def make_keys_unique(samples: Samples, job: Job) -> Samples:
    """Keys that no prefix tells apart get `#2` and so on, except the stored views of one image."""
    names, hashes = _input_names([found.path for found in job.inputs]), samples["key_hash"]
    places, codes = samples.values["own_split"], samples["own_split"]
    by_split = [f"{split or job.inputs[input].split or TRAIN}/" for input, split in places]
    by_input = [f"{names[input]}/" for input, _ in places]
    by_both = [f"{names[input]}/{split}/" if split else f"{names[input]}/" for input, split in places]

    def ids(prefixes: list[str]) -> np.ndarray:
        return hashes ^ hash_texts(prefixes)[codes]

    prefixes = [""] * len(places)
    if _distinct(hashes) == len(samples):
        return samples.with_columns({"id": ids(prefixes)})
    most = _distinct(ids(by_both))
    prefixes = next(one for one in (prefixes, by_split, by_input, by_both) if _distinct(ids(one)) == most)
    repeats = rank_in_groups(unique := ids(prefixes)).astype(np.uint32)
    unique[repeats > 0] ^= mix(repeats[repeats > 0])
    repeats = np.where(hashes == hashes[samples["leader"]], repeats[samples["leader"]], repeats)
    keys, key_hashes, start = [], [], 0
    for some in samples.key_batches():
        rows = slice(start, start := start + len(some))
        parts = zip(codes[rows].tolist(), some, repeats[rows].tolist(), strict=True)
        final = [prefixes[code] + (f"{key}#{repeat + 1}" if repeat else key) for code, key, repeat in parts]
        keys.append(texts(final).view(pa.binary()))
        key_hashes.append(hash_texts(final))
    return samples.with_columns(
        {"id": unique, "key": pa.chunked_array(keys), "key_hash": np.concatenate(key_hashes)}
    )


def _distinct(values: np.ndarray) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _input_names(paths: Sequence[str]) -> list[str]:
    """The last part of each path. Where that is not enough, all that follows their common folder."""
    names = [os.path.basename(without_secrets(path)) for path in paths]
    return names if len(set(names)) == len(names) else public_names(paths)
