"""The folder rules, applied to the list of an archive's images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from beam_pipelines.sources import folder_rules
from beam_pipelines.sources.base import Entry, NoImagesError
from beam_pipelines.sources.splits import is_split
from beam_pipelines.storage.tree import is_excluded, is_hidden


@dataclass(frozen=True)
class Contents:
    """How the paths in one archive become keys, labels and splits."""

    wrapper: str
    """The folders that hold everything, which are no class: empty, or ending in a slash."""
    exclude: Sequence[str]
    has_splits: bool = False
    notices: Sequence[str] = ()

    @classmethod
    def of(cls, archive: str, images: Sequence[str], exclude: Sequence[str]) -> Contents:
        # Found before excluding, or the one class that is left would pass for a wrapper.
        unsplit = cls(_wrapper(images), exclude)
        keys = (path.removeprefix(unsplit.wrapper) for path in images if unsplit.admits(path))
        tops = {key.partition("/")[0] if "/" in key else "" for key in keys}
        root = f"{archive}/{unsplit.wrapper}".rstrip("/")
        has_splits, notices = folder_rules.find_splits(root, sorted(tops - {""}), tops.__contains__)
        return cls(unsplit.wrapper, exclude, has_splits, notices)

    def admits(self, path: str) -> bool:
        forms = (path, path.removeprefix(self.wrapper)) if self.exclude else ()
        return not any(is_excluded(form, self.exclude) for form in forms)

    def entry(self, path: str, offset: int, size: int, fault: str | None) -> Entry:
        key = path.removeprefix(self.wrapper)
        split, label = folder_rules.place(key, self.has_splits)
        return Entry(key, label, split, offset, size, fault=fault)


def visible_path(name: str) -> str | None:
    """A member's name as a plain relative path; None if a folder would hide it."""
    parts = [part for part in name.split("/") if part not in ("", ".", "..")]
    return None if any(map(is_hidden, parts)) else "/".join(parts)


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
