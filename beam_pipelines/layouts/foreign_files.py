"""Files that a reader's glob would take for part of a dataset, but that we did not write."""

from __future__ import annotations

import glob
from collections.abc import Container

from beam_pipelines import storage
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.layouts import find_layout
from beam_pipelines.wording import first_of


def stray_warning(root: str, manifest: Manifest, ours: Container[str]) -> str | None:
    """A sentence about those in `root` whose names are not among `ours`, if there are any."""
    names = {
        path[len(root) :].lstrip("/")
        for split in manifest.splits
        for pattern in find_layout(manifest.layout).rules.globs
        for path in storage.glob(storage.join(glob.escape(root), pattern.format(split=glob.escape(split))))
    }
    strays = sorted(name for name in names if name not in ours)
    if not strays:
        return None
    return (
        f"Not part of the dataset, but named like its files: {first_of(strays, 3)}. "
        "Move such files away, or a reader's glob will take them too."
    )
