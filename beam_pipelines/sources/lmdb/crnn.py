"""The layout of text recognition: `image-000000001`, its text under `label-000000001`, and `num-samples`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.lmdb.layouts import BareImages
from transforms.sample import Sample


class Crnn(BareImages):
    """A label is a sample's text, not a class."""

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
