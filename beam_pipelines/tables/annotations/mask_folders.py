"""A folder of masks, each named like its image but for a suffix that they all share."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from beam_pipelines.errors import UsageError
from beam_pipelines.meaning.boxes import MASK_FILE
from beam_pipelines.meaning.cells import without_extension
from beam_pipelines.questions import choice, question
from beam_pipelines.tables.annotations.base import Request
from beam_pipelines.tables.table import NAME, Table


def read_masks(request: Request) -> Table:
    found = request.found
    files = {node.path: tree.locate(node.path) for tree, node in found.nodes()}
    if not files:
        raise UsageError(f"--masks {found.path} holds no image files.")
    ours, theirs = find_suffixes(files, (key for _, keys in request.all_keys() for key in keys)) or ("", "")
    masks: dict[str, str] = {}
    for name, path in files.items():
        if (first := masks.setdefault(without_extension(name).removesuffix(ours) + theirs, path)) != path:
            patterns = (f"{found.path}/**/*{os.path.splitext(one)[1]}" for one in (first, path))
            problem = f"{first} and {path} are masks of one image."
            raise question(problem, [choice("--masks", pattern) for pattern in patterns])
    table = request.table_of_images(
        {NAME: request.name(name), MASK_FILE: path} for name, path in masks.items()
    )
    if lossy := next((name for name in files if name.lower().endswith((".jpg", ".jpeg"))), None):
        table.notices.append(
            f"Masks such as {lossy} are JPEGs, whose values are blurred at every edge. They are stored "
            "as they are, so round them to class ids before training."
        )
    return table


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
