"""Images that an index names by their paths, which were right where and when the index was written."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.trees.folder import describe_file, read_file
from transforms.sample import Sample


@dataclass(frozen=True)
class ImagePaths:
    """A name stands for the file at `folder`, joined with the name less its first `dropped` parts."""

    folder: str
    dropped: int
    index_stamp: str
    notices: Sequence[str] = ()

    @classmethod
    def find(cls, index: str, names: Sequence[str]) -> ImagePaths:
        """The reading under which most of these few names exist. Raises UsageError if none does."""
        stamp, best, most = str(storage.stat(index)), None, 0
        for number, (folder, dropped) in enumerate(_readings(index, names[0])):
            moved = f"{index} names images such as {names[0]}; they are read from below {folder}."
            paths = cls(folder, dropped, stamp, [moved] if number else [])
            found = sum(storage.exists(paths.locate(name)) for name in names)
            if found > most:
                best, most = paths, found
            if most * 2 > len(names):
                break
        if best is None:
            raise UsageError(
                f"{index} names images that cannot be found, such as {names[0]}. "
                "Put their folder, or a link to it, beside that file."
            )
        return best

    def locate(self, name: str) -> str:
        return storage.join(self.folder, *_parts(name)[self.dropped :])

    def describe(self, entry: Entry, name: str) -> Entry:
        """`entry` with a key that survives a move (`person/file`), and a stamp of the index and the image."""
        key = "/".join(_parts(name)[-2:]) or entry.key
        found = describe_file(entry, lambda: storage.stat(self.locate(name)))
        stamp = f"{self.index_stamp} {found.size} {found.stamp}"
        return found._replace(key=key, size=entry.size or found.size, stamp=stamp)

    def sample(self, key: str, name: str) -> Sample:
        return read_file(key, self.locate(name))


def _readings(index: str, name: str) -> Iterator[tuple[str, int]]:
    """Folders, each with how many parts of a name to drop, the most literal first.

    A name never leads to another host than the index's.
    """
    home, depth = storage.parent(index), len(_parts(name))
    folders = [home]
    while not (above := storage.parent(folders[-1])).endswith(":/") and above != folders[-1]:
        folders.append(above)
    if storage.is_local(index):
        yield ("/" if name.startswith("/") else home), 0
        if not name.startswith("/"):
            yield os.getcwd(), 0
    elif name.startswith(f"{folders[-1]}/"):
        yield folders[-1], len(_parts(folders[-1]))
    # Every face set has a 0/1.jpg, so away from home the name of the set's own folder must match too.
    for dropped in range(depth - 2):
        yield from ((folder, dropped) for folder in folders)
    stem, marker, _ = storage.basename(index).rpartition("_shuffle")
    for folder in [storage.join(home, stem), home] if marker else [home]:
        yield folder, max(depth - 2, 0)


def _parts(name: str) -> list[str]:
    """A NUL, which no file system takes, becomes a character that merely names no file."""
    parts = name.replace("\\", "/").replace("\0", "\ufffd").split("/")
    return [part for part in parts if part not in ("", ".")]
