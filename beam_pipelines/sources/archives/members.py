"""What zip and tar files have in common: the names of their members, and the rules for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from beam_pipelines.format.splits import is_split
from beam_pipelines.sources.base import NoImagesError
from beam_pipelines.sources.trees import folder_rules, sidecars
from beam_pipelines.sources.trees.contents import Contents

SCHEME = "archive://"


def top_of(archive: str, encoding: str | None = None) -> str:
    """The path under which `storage` shows the archive as a folder. `encoding` is that of a zip's names."""
    return SCHEME + archive.replace("%", "%25").replace("!", "%21") + (f"%00{encoding}!" if encoding else "!")


def find_contents(
    archive: str, images: Sequence[str], others: Collection[str], exclude: Sequence[str], encoding: str | None
) -> Contents:
    # Found before excluding, or the one class that is left would pass for a wrapper.
    wrapper = _wrapper(images)
    plain = Contents(top_of(archive, encoding), exclude, wrapper, wrapper, archive=archive, encoding=encoding)
    occupied = {path.rpartition("/")[0] for path in images if plain.admits(path)}
    below: dict[str, set[str]] = defaultdict(set)
    for folder in occupied:
        while folder:
            folder, _, name = folder.rpartition("/")
            below[folder].add(name)
    found = folder_rules.find_splits(
        archive, wrapper, lambda folder: sorted(below[folder]), lambda _: True, occupied.__contains__
    )
    plain = replace(plain, is_flat=len(occupied) == 1 and len(others) < len(images))
    return plain.arranged(found, sidecars.has_class_files(images, others))


def no_images(archive: str) -> NoImagesError:
    return NoImagesError(
        f"{archive} holds no image files. Check --input and --exclude; "
        "if it holds other archives or packed files, unpack it first."
    )


def _wrapper(images: Sequence[str]) -> str:
    wrapper = ""
    for folder in folder_rules.shared_folder(images).split("/")[:-1]:
        if is_split(folder):
            break
        wrapper += f"{folder}/"
    return wrapper
