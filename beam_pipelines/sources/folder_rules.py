"""What a path says about a file, in a folder or in an archive: image or not, its split and its label."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence

from beam_pipelines.sources.base import MAX_SAMPLE_BYTES
from beam_pipelines.sources.splits import is_split
from transforms.headers import sniff

# Includes formats that we may not decode: such a photo should be a reject, not go unnoticed.
IMAGE_EXTENSIONS = frozenset(
    ("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "gif", "bmp", "dib", "tif", "tiff", "tga")
) | frozenset(("ppm", "pgm", "pbm", "pnm", "jp2", "j2k", "avif", "heic", "heif", "jxl", "psd", "qoi"))
_EXTENSION = re.compile(r"\.([a-z][a-z0-9]{0,7})$", re.IGNORECASE)


def names_an_image(path: str) -> bool | None:
    """Whether the extension is an image's; None without one, when only the content can tell."""
    extension = _EXTENSION.search(path)
    return extension[1].lower() in IMAGE_EXTENSIONS if extension else None


def starts_like_an_image(head: bytes) -> bool:
    return sniff(head) is not None


def shared_folder(paths: Sequence[str]) -> str:
    """The deepest folder that holds all the paths, with its last slash; empty if there is none."""
    first, last = min(paths, default=""), max(paths, default="")
    pairs = zip(first.split("/")[:-1], last.split("/")[:-1], strict=False)
    return "".join(f"{name}/" for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def size_fault(size: int) -> str | None:
    return f"the file is over {MAX_SAMPLE_BYTES >> 20} MiB" if size > MAX_SAMPLE_BYTES else None


def place(path: str, has_splits: bool) -> tuple[str | None, str | None]:
    """The split and the label of a file."""
    folder = path.rpartition("/")[0]
    split, _, label = folder.partition("/") if has_splits else ("", "", folder)
    return split or None, label or None


def find_splits(
    root: str, folders: Sequence[str], holds_images: Callable[[str], bool]
) -> tuple[bool, list[str]]:
    """Whether the top folders are splits, as they are when most of those with images are so named; notices.

    `holds_images` is asked about a top folder, or about the files directly in the root with "".
    """
    named = [name for name in folders if is_split(name)]
    if not named:
        return False, []
    unnamed = (name for name in folders if not is_split(name) and holds_images(name))
    others = list(itertools.islice(unnamed, len(named)))
    if len(others) == len(named):
        notice = f"Took {' and '.join(named)} in {root} for classes, like the folders beside them."
        return False, [f"{notice} If they are splits, give each as --input SPLIT=PATH."] * (len(named) > 1)
    notices = [f"Took {root}/{name} for a split, like the folders beside it." for name in others]
    if holds_images(""):
        notices.append(f"The images directly in {root} are in no split folder and have no label.")
    return True, notices
