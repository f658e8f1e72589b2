"""Files that a reader's glob would take for part of a dataset, or of a split, but that are none."""

from __future__ import annotations

import fnmatch
import glob
from collections.abc import Container

from beam_pipelines.format.manifest import Manifest
from beam_pipelines.layouts import find_layout
from beam_pipelines.storage.tree import Tree
from beam_pipelines.wording import first_of


def stray_warning(root: str, manifest: Manifest, ours: Container[str]) -> str | None:
    """About those in `root` whose names are not among `ours`, and about splits that share a glob."""
    globs = {
        pattern.format(split=glob.escape(split)): split
        for split in manifest.splits
        for pattern in find_layout(manifest.layout).rules.globs
    }
    nodes = (node for pattern in globs for node in Tree(root, tuple(pattern.split("/"))).glance())
    warnings = [
        f"The glob {pattern} also takes the split {other}. Read {split} as "
        f"{pattern.replace('-*', '-?????-of-*')}, or give {other} a name that starts otherwise."
        for pattern, split in globs.items()
        for other, info in manifest.splits.items()
        if other != split and any(fnmatch.fnmatchcase(shard.file, pattern) for shard in info.shards[:1])
    ]
    if strays := sorted({node.path for node in nodes if not node.is_dir and node.path not in ours}):
        warnings.append(
            f"Not part of the dataset, but named like its files: {first_of(strays, 3)}. "
            "Move such files away, or a reader's glob will take them too."
        )
    return " ".join(warnings) or None
