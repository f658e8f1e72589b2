"""A folder of masks, each named like its image but for a suffix that they all share."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from beam_pipelines.errors import UsageError
from beam_pipelines.tables.annotations.base import Found, Parsed
from beam_pipelines.tables.annotations.check import MASK_FILE
from beam_pipelines.tables.cells import without_extension


def read_masks(found: Found, keys: Iterable[str]) -> Parsed:
    files = {node.path: tree.locate(node.path) for tree, node in found.nodes()}
    if not files:
        raise UsageError(f"--masks {found.path} holds no image files.")
    ours, theirs = find_suffixes(files, keys) or ("", "")
    parsed = Parsed()
    for name, path in files.items():
        columns = parsed.images.setdefault(without_extension(name).removesuffix(ours) + theirs, {})
        if columns.setdefault(MASK_FILE, path) != path:
            raise UsageError(
                f"{columns[MASK_FILE]} and {path} are masks of one image. Choose with a pattern, "
                f"such as --masks '{found.path}/**/*.png'."
            )
    if lossy := next((name for name in files if name.lower().endswith((".jpg", ".jpeg"))), None):
        parsed.notices.append(
            f"Masks such as {lossy} are JPEGs, whose values are blurred at every edge. They are stored "
            "as they are, so round them to class ids before training."
        )
    return parsed


def find_suffixes(masks: Iterable[str], images: Iterable[str]) -> tuple[str, str] | None:
    """The ending of the masks' names, and that of the images', without which most names are the same."""
    ours, theirs = stems(masks), stems(images)
    pairs = {
        (one, other): len({stem.removesuffix(one) + other for stem in ours} & theirs)
        for other in _shared_endings(theirs)
        for one in _shared_endings(ours)
    }
    best = max(pairs, key=pairs.__getitem__)
    return best if pairs[best] else None


def stems(paths: Iterable[str]) -> set[str]:
    return {without_extension(path.rpartition("/")[2]) for path in paths}


def _shared_endings(names: Collection[str]) -> list[str]:
    """Shortest first. Each starts a word, so that 10 and 20 do not share their 0."""
    shared = os.path.commonprefix([stem[::-1] for stem in names])[::-1]  # noqa: RUF071
    starts = re.finditer(r"[-_. ](?=.*[^\W\d])|(?<![^\W\d])[^\W\d_]", shared)
    return ["", *(shared[start.start() :] for start in reversed(list(starts)))][:9]
