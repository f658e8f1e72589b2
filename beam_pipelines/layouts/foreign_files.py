"""Files that a reader's glob would take for part of a dataset, or of a split, but that are none."""

from __future__ import annotations

import fnmatch
import glob
from collections.abc import Container

from beam_pipelines.format.manifest import Manifest
from beam_pipelines.layouts import find_layout
from beam_pipelines.storage.tree import Tree
from beam_pipelines.wording import first_of


def stray_files(root: str, manifest: Manifest, ours: Container[str]) -> str | None:
    """The message about those in `root` whose names are not among `ours`, if there are any."""
    nodes = (node for pattern in _globs(manifest) for node in Tree(root, tuple(pattern.split("/"))).glance())
    if not (strays := sorted({node.path for node in nodes if not node.is_dir and node.path not in ours})):
        return None
    return (
        f"Not part of the dataset in {root}, but named like its files: {first_of(strays, 3)}. "
        "Move such files away, or a reader's glob will take them too."
    )


def shared_globs(manifest: Manifest) -> list[str]:
    """A notice for each split whose glob also takes the files of another."""
    return [
        f"The glob {pattern} also takes the split {other}. Read {split} as "
        f"{pattern.replace('-*', '-?????-of-*')}, or give {other} a name that starts otherwise."
        for pattern, split in _globs(manifest).items()
        for other, info in manifest.splits.items()
        if other != split and any(fnmatch.fnmatchcase(shard.file, pattern) for shard in info.shards[:1])
    ]


def _globs(manifest: Manifest) -> dict[str, str]:
    """The split of each pattern."""
    patterns = find_layout(manifest.layout).rules.globs
    return {
        pattern.format(split=glob.escape(split)): split for split in manifest.splits for pattern in patterns
    }
