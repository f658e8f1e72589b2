"""What chosen annotations mean for an input: which folders hold samples, and which files are used."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.splits import is_split
from beam_pipelines.questions import remedies
from beam_pipelines.sources.base import Source, TreeParts
from beam_pipelines.storage.tree import Tree, is_excluded, is_within
from beam_pipelines.tables.annotations.base import Found
from beam_pipelines.tables.annotations.choice import shown
from beam_pipelines.tables.annotations.places import Places
from beam_pipelines.wording import first_of

_NAMES = {
    "coco": "COCO annotations",
    "captions": "COCO captions",
    "voc": "VOC annotations",
    "yolo": "YOLO annotations",
    "boxes": "boxes",
    "masks": "masks",
}


def look(source: Source, exclude: Sequence[str]) -> list[Found]:
    """The annotations in an input's usual places, less what --exclude names."""
    if not (tree := source.tree):
        return []

    def is_wanted(path: str | None) -> bool:
        inner = below(tree, path) if path else None
        return not inner or not any(is_excluded(form, exclude) for form in (inner, source.key_of(inner)))

    return [one for one in Places(tree).search() if is_wanted(one.path) and is_wanted(one.images)]


def below(tree: Tree, path: str) -> str | None:
    """The tree's own path for a full one; None if that lies outside."""
    for root, full in ((tree.root, path), (storage.real_path(tree.root), storage.real_path(path))):
        if is_within(full, root):
            return full.removeprefix(root).strip("/")
    return None


def with_parts(
    source: Source, chosen: Sequence[Found], seen: Sequence[Found], *, inferred: bool, keep_classes: bool
) -> Source:
    """`chosen` is for all inputs, and `seen` is what this one holds."""
    if not (tree := source.tree) or not (chosen or seen):
        return source

    def inside(paths: Sequence[str | None]) -> list[str]:
        return [inner for path in paths if path and (inner := below(tree, path)) is not None]

    own = [one for one in chosen if one.format != "list" and inside([one.images])]
    samples = {folder: split_of(one, chosen) for one in own for folder in inside([one.images])} or None
    is_plain = all(
        map(is_split, filter(None, (source.key_of(f"{one}/").strip("/") for one in samples or ())))
    )
    paths = {one.path for one in chosen}
    others = [one for one in seen if one.path not in paths and one.format != "list"]
    parts = TreeParts(
        samples,
        masks=inside([{"masks": one.path, "voc": one.helper}.get(one.format) for one in chosen]),
        used=inside([path for one in [*chosen, *others] for path in (one.pattern(), one.helper)]),
        has_classes=is_plain or keep_classes,
    )
    source = copy.copy(source.narrowed(parts))
    for format in dict.fromkeys(one.format for one in own if one in seen and inferred):
        files = first_of(list(dict.fromkeys(shown(one) for one in own if one.format == format)), 3)
        notice = f"Took the {_NAMES[format]} from {files}. To do without, give {_flag(format)} none."
        source.notices = [*source.notices, notice]
    # Masks that nobody asked for are images, which the source reads or counts itself.
    for format in dict.fromkeys(one.format for one in others if one.format != "masks" or samples):
        unread = list(dict.fromkeys(shown(one) for one in others if one.format == format))
        example, kind = storage.basename(unread[0]), f"set of {_NAMES[format]}"
        taken = [
            word
            for one in chosen
            if _flag(one.format) == _flag(format) and one.format != "list"
            for word in (_flag(format), shown(one))
        ]
        uses = [
            [*taken * inferred, _flag(format), unread[0]],
            *([_flag(format), path] for path in unread[:3]),
        ]
        source.unused = [*source.unused, Unused(kind, len(unread), example, remedies(uses))]
    return source


def split_of(found: Found, chosen: Sequence[Found]) -> str | None:
    """The split of its whole folder of images, unless other annotations give that folder another."""
    splits = {one.split for one in chosen if one.images == found.images and one.format != "list"}
    return found.split if found.images and len(splits) == 1 else None


def _flag(format: str) -> str:
    return "--masks" if format == "masks" else "--annotations"
