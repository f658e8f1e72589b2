"""The layout of stylegan2-pytorch: each image at several sides, as `256-00000`, and `length`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.lmdb.layouts import BareImages


class Rosinality(BareImages):
    """The samples are the images of one side."""

    def __init__(self, database: Database, options: SourceOptions) -> None:
        sides = sorted(_sides(database))
        if not sides:
            return  # Bare images that happen to have their count beside them.
        side, listed = options.resolution or sides[-1], ", ".join(map(str, sides))
        if side not in sides:
            raise UsageError(f"--resolution {side}: {database.path} has {listed}.")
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
