"""What a path says about a file, in a folder or in an archive: image or not, and where the splits are."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from beam_pipelines.format.splits import splits_of_folders
from beam_pipelines.meaning.cells import IMAGE_EXTENSIONS
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES

_EXTENSION = re.compile(r"\.([a-z][a-z0-9]{0,7})$", re.IGNORECASE)


def names_an_image(path: str) -> bool | None:
    """Whether the extension is an image's; None without one, when only the content can tell."""
    extension = _EXTENSION.search(path)
    return extension[1].lower() in IMAGE_EXTENSIONS if extension else None


def pointer_fault(head: bytes) -> str | None:
    """What a clone without Git LFS has in the place of a large file."""
    is_pointer = head.startswith(b"version https://git-lfs.github.com/spec/")
    return "a Git LFS pointer, not the file itself. Run git lfs pull" if is_pointer else None


def shared_folder(paths: Sequence[str]) -> str:
    """The deepest folder that holds all the paths, with its last slash; empty if there is none."""
    first, last = min(paths, default=""), max(paths, default="")
    pairs = zip(first.split("/")[:-1], last.split("/")[:-1], strict=False)
    return "".join(f"{name}/" for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def size_fault(size: int) -> str | None:
    return f"the file is over {MAX_SAMPLE_BYTES >> 20} MiB" if size > MAX_SAMPLE_BYTES else None


class FoundSplits(NamedTuple):
    splits: dict[str, str]
    """The split that each folder is named for; none if the folders are no splits."""
    notices: list[str]
    wrapper: str = ""
    """The folders above them, with the last slash."""
    bare_wrapper: str = ""
    """As many of those as hold no image of their own."""


def find_splits(
    root: str,
    start: str,
    folders_in: Callable[[str], Sequence[str]],
    holds_images: Callable[[str], bool],
    has_own_images: Callable[[str], bool],
) -> FoundSplits:
    """Goes down from `start` to where the images part into folders: splits, if most are named like them."""
    wrapper, loose = start, []
    while True:
        here, names = wrapper.rstrip("/"), folders_in(wrapper.rstrip("/"))
        named = splits_of_folders(names)
        unnamed = (name for name in names if name not in named and holds_images(wrapper + name))
        others = list(itertools.islice(unnamed, len(named) + 2))
        if named and not any(holds_images(wrapper + name) for name in named):
            named = {}
        if (named or len(others) == 1) and has_own_images(here):
            loose.append(wrapper)
        if named or len(others) != 1:
            break
        wrapper += f"{others[0]}/"
    place = f"{root}/{here}".rstrip("/")
    if len(others) >= len(named):
        return FoundSplits({}, [])
    notices = [f"Took {place}/{name} for a split, like the folders beside it." for name in others]
    if wrapper != start or any(name != split for name, split in named.items()):
        notices.append(
            f"Took {', '.join(named)} in {place} for splits. To choose others, give --input SPLIT=PATH."
        )
    for folder in loose:
        shown = f"{root}/{folder}".rstrip("/")
        notices.append(f"The images directly in {shown} are in no split folder and have no label.")
    return FoundSplits(named, notices, wrapper, loose[0] if loose else wrapper)
