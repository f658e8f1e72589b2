"""What the values of a database mean. A new convention is a class, and an entry in `source.py`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.resolution import chosen_side
from beam_pipelines.sources.spans import located, read_entries
from transforms.headers import sniff
from transforms.sample import Sample


class Convention:
    """As in LSUN: every value is an image file, and there are no labels. The others differ from this."""

    notices: Sequence[str] = ()
    first_key: bytes = b""
    """No sample has a lower key."""
    has_labels = False
    """Without them, a scan touches only the keys."""

    def is_sample(self, key: bytes) -> bool:
        """False for a key that holds a count, a label or the like."""
        return True

    def parse(self, value: bytes) -> tuple[bytes | np.ndarray, int | str | None]:
        """An image file or pixels, and the class. Raises DamageError."""
        return value, None

    def misfit(self, value: bytes) -> str | None:
        """Why this value is no image of this convention."""
        try:
            image, _ = self.parse(value)
        except DamageError as error:
            return str(error)
        return None if not isinstance(image, bytes) or sniff(image) else "the value holds no image file"

    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        """Entries come with a key, and the offset and size of its value. They get their label or fault."""
        for entry, value in read_entries(database.path, entries):
            try:
                yield entry._replace(label=self.parse(value)[1])
            except DamageError as error:
                yield entry._replace(fault=str(error))

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        for entry, value in read_entries(database.path, entries):
            try:
                image, _ = self.parse(value)
            except DamageError as error:
                yield Sample(entry.key).rejected(str(error))
                continue
            if isinstance(image, bytes):
                yield located(Sample(entry.key, image), database.path, entry.offset, value)
            else:
                yield Sample.from_pixels(entry.key, np.array(image, order="C"))


class BasicSrImages(Convention):
    """BasicSR: bare images under their names, which `meta_info.txt` lists."""

    def __init__(self, database: Database, listing: str) -> None:
        with storage.open_read(listing) as file:
            listed = sum(1 for line in file if line.strip())
        if listed != database.meta.entries:
            self.notices = [f"{listing} lists {listed} images, but the database has {database.meta.entries}."]


class Crnn(Convention):
    """Text recognition: `image-000000001`, its text (no class) under `label-000000001`, `num-samples`."""

    first_key = b"image-"

    def __init__(self, database: Database, options: SourceOptions) -> None:
        self.has_texts = (database.key_from(b"label-") or b"").startswith(b"label-")
        count = database.value(database.find(b"num-samples")) or b""
        if count.isdigit() and database.meta.entries <= int(count) * (1 + self.has_texts):
            self.notices = [f"{database.path} has too few keys for the {int(count)} samples that it states."]

    def is_sample(self, key: bytes) -> bool:
        return key.startswith(self.first_key)

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        samples = super().read(database, entries)
        if not self.has_texts:
            yield from samples
            return
        keys = [f"label-{entry.key.removeprefix('image-')}" for entry in entries]
        items = database.find_all(key.encode(errors="surrogateescape") for key in keys)
        for sample, key, item in zip(samples, keys, items, strict=True):
            text = database.value(item)
            if text is None:
                yield sample.rejected(f"its text, {key}, is missing or damaged")
            else:
                yield sample.replace(text=text.decode(errors="surrogateescape"))


class Rosinality(Convention):
    """stylegan2-pytorch: each image at several sides, as `256-00000`, and `length`. One side is read."""

    def __init__(self, database: Database, options: SourceOptions) -> None:
        sides = sorted(_sides(database))
        if not sides:
            return  # Bare images that happen to have their count beside them.
        side, listed = chosen_side(database.path, sides, options), ", ".join(map(str, sides))
        self.first_key = b"%d-" % side
        self.notices: list[str] = []
        if len(sides) > 1 and not options.resolution:
            self.notices.append(f"{database.path} has the sides {listed}. Reading {side}; see --resolution.")
        count = database.value(database.find(b"length")) or b""
        if count.isdigit() and database.meta.entries <= int(count) * len(sides):
            self.notices.append(
                f"{database.path} has too few keys for the {int(count)} images that it states."
            )

    def is_sample(self, key: bytes) -> bool:
        return key.startswith(self.first_key) and key != b"length"


def _sides(database: Database) -> Iterator[int]:
    start = b"0"
    while found := re.fullmatch(rb"(\d+)-\d+", database.key_from(start) or b""):
        yield int(found[1])
        start = found[1] + b"."  # Sorts after all the keys of this side, and before those of the next.
