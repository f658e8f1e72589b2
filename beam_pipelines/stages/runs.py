"""Runs: sorted sets of outcomes, each of which is a record, a reject or a filtered mark.

A run file is its entries, one or two tables with a row for each outcome, all else as JSON, and a footer.
An entry is the payload's CRC-32C, an optional pointer (offset and path), and the bytes of the payload that
come before those pointed at.
"""

from __future__ import annotations

import contextlib
import fnmatch
import json
import struct
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from itertools import repeat

import numpy as np
from google_crc32c import extend as extend_crc32c
from google_crc32c import value as crc32c

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.column import Column
from beam_pipelines.work.folder import Work
from transforms.sample import Drop, Origin, Sample

NO_DROP = -1
MADE = np.dtype([("fingerprint", "<u4", (4,)), ("source_pixels", "<u4"), ("kept", "?")])
"""The fingerprint of a record's sample, its pixels before any resize, and whether an update kept it."""
TABLE = np.dtype([("position", "<i8"), ("size", "<u4"), ("stored", "<u4"), ("drop", "<i4"), ("made", MADE)])
"""`size` is the payload's and `stored` the entry's. `drop` is NO_DROP, or a number in the list of drops."""
PIECE = np.dtype(
    [(name, "<u8") for name in ("writer", "attempt", "key")]
    + [("label", "<i8"), ("view", "<i4"), ("number", "<u4"), ("count", "<u4")]
)
"""Where samples may multiply, the rest of a row. An `attempt` is all that one reading of a sample led to, and
its last outcome has their `count`. `key` is a hash, and `number` counts the outcomes of a position."""
NO_PIECE_LABEL = -(2**63)
"""The `label` of a piece that has none."""
ENTRY_HEAD = struct.Struct("<IQH")
"""The CRC-32C, the pointer's offset, and the length of its path: 0 without a pointer."""
ENTRY_HEADS = np.dtype([("crc", "<u4"), ("offset", "<u8"), ("path_size", "<u2")])
"""The same, for reading many at once."""

Extras = tuple[int, str, int, bool, *tuple[int, ...]]
"""What a record has beside its image: the embedding's size and type, how many attributes, whether text, and
the sides of an embedding that is not flat."""

_ROW = struct.Struct("<qIIiIIIII?")  # Of TABLE.
_FOOTER = struct.Struct("<QQI8s")
_MAGIC = b"bp-run-6"
_MOST_BYTES = 64 << 20
_OUTCOME_BYTES = 160  # What Python spends on holding one.
_MOST_SECONDS = 60.0
_MOST_SECONDS_IN_ORDER = 5.0
_LEAST_BYTES_IN_ORDER = 1 << 20


@dataclass(frozen=True)
class RunTable:
    rows: np.ndarray
    drops: list[Drop]
    extras: set[Extras]
    columns: set[Column] = field(default_factory=set)
    repairs: dict[int, list[str]] = field(default_factory=dict)
    """By position, what was mended in a record's annotations."""
    pieces: np.ndarray | None = None
    notes: list[list[str]] = field(default_factory=list)
    """For each of `pieces`, its key and its repairs."""

    def final(self) -> np.ndarray:
        """A mask of the outcomes that another attempt would not change."""
        # NO_DROP is -1, so it picks the last value.
        return np.array([*(not drop.may_pass for drop in self.drops), True])[self.rows["drop"]]


class RunWriter:
    """Collects outcomes, and publishes a run whenever enough bytes or time have gone by."""

    _most_seconds = _MOST_SECONDS

    def __init__(self, work: Work, *, kept: bool = False) -> None:
        self._work, self._kept = work, kept
        self._entries: list[bytes] = []
        self._rows = bytearray()  # Packed, since sorting and freeing as many tuples would take longer.
        self._drops: dict[Drop, int] = {}
        self._extras: set[Extras] = set()
        self._columns: set[Column] = set()
        self._repairs: dict[int, list[str]] = {}
        self._bytes = 0
        self._started = time.monotonic()
        self._due = self._started + 1

    def turn_to(self, first: int, last: int) -> None:
        """Comes before all that is added for the batch at these positions. Publishes a run if one is due."""
        self._flush_if_due()

    def add_records(
        self,
        samples: Sequence[Sample],
        heads: Sequence[bytes],
        tails: Sequence[bytes],
        origins: Iterable[Origin | None] | None = None,
    ) -> None:
        """Each payload is a head and a tail. A tail that has an origin is only pointed at."""
        pack_head, pack_row, kept, entries, rows = ENTRY_HEAD.pack, _ROW.pack, self._kept, [], []
        crcs = map(extend_crc32c, map(crc32c, heads), tails)
        for sample, head, tail, crc, origin in zip(
            samples, heads, tails, crcs, origins or repeat(None), strict=False
        ):
            if origin is None:
                entry = b"".join((pack_head(crc, 0, 0), head, tail))
            else:
                path = origin.path.encode("utf-8", "surrogateescape")
                entry = b"".join((pack_head(crc, origin.offset, len(path)), path, head))
            if pixels := sample.source_pixels:
                pixels = 0 if pixels == sample.width * sample.height else min(pixels, 2**32 - 1)
            size, (first, second, third, last) = len(head) + len(tail), sample.fingerprint
            entries.append(entry)
            rows.append(
                pack_row(
                    sample.positions[0], size, len(entry), NO_DROP, first, second, third, last, pixels, kept
                )
            )
        self._add(samples[0].positions[0], b"".join(rows), entries)

    def add_extras(self, extras: Iterable[Extras]) -> None:
        """Those of the next records."""
        self._extras.update(extras)

    def add_columns(self, columns: Iterable[Column]) -> None:
        """Those of the next records."""
        self._columns.update(columns)

    def add_repairs(self, position: int, reasons: Iterable[str]) -> None:
        """Those of one of the next records."""
        self._repairs[position] = list(reasons)

    def add_drop(self, position: int, drop: Drop) -> None:
        number = self._drops.setdefault(drop, len(self._drops))
        self._add(position, _ROW.pack(position, 0, 0, number, 0, 0, 0, 0, 0, self._kept), [b""])

    def flush(self) -> None:
        if self._entries and self._work.is_open():
            table, order = self._table()
            path = storage.join(self._work.runs, f"{uuid.uuid4().hex}.run")
            write_run(path, table, map(self._entries.__getitem__, order.tolist()))
        self._entries, self._rows, self._drops, self._extras, self._bytes = [], bytearray(), {}, set(), 0
        self._repairs = {}
        # The interval doubles, so that a kill costs a short job little and a long job makes no tiny runs.
        now = time.monotonic()
        self._due = now + min(max(now - self._started, 1), self._most_seconds)

    def _flush_if_due(self, most_bytes: int | None = None, *, by_time: bool = True) -> None:
        if self._bytes >= (most_bytes or _MOST_BYTES) or (by_time and time.monotonic() >= self._due):
            self.flush()

    def _add(self, position: int, rows: bytes, entries: list[bytes]) -> None:
        """`position` is that of the first."""
        self._entries += entries
        self._rows += rows
        self._bytes += sum(map(len, entries)) + _OUTCOME_BYTES * len(entries)

    def _table(self) -> tuple[RunTable, np.ndarray]:
        """Also the order of its rows among those that were added."""
        rows = np.frombuffer(self._rows, TABLE)
        order = np.argsort(rows["position"], kind="stable")
        return RunTable(
            rows.take(order), list(self._drops), self._extras, self._columns, self._repairs
        ), order


class StretchWriter(RunWriter):
    """For outcomes that come in their final order. A run holds neighbours, so that few shards need it."""

    _most_seconds = _MOST_SECONDS_IN_ORDER
    _next = 0

    def turn_to(self, first: int, last: int) -> None:
        self._flush_if_due(None if first == self._next else _LEAST_BYTES_IN_ORDER)
        self._next = last + 1


def write_run(path: str, table: RunTable, entries: Iterable[bytes]) -> None:
    with storage.publish(path, size=int(table.rows["stored"].sum())) as file:
        file.writelines(entries)
        columns = list(map(astuple, sorted(table.columns)))
        rest = [table.drops, sorted(table.extras), columns, list(table.repairs.items()), table.notes]
        pieces = b"" if table.pieces is None else b"+" + table.pieces.tobytes()
        tail = table.rows.tobytes() + pieces + json.dumps(rest).encode()
        file.write(tail + _FOOTER.pack(len(table.rows), len(tail), crc32c(tail), _MAGIC))


def list_runs(work: Work) -> list[storage.Stat]:
    """Hidden files are not runs: on some disks, macOS puts a `._NAME` beside every file."""
    return [run for run in storage.list_dir(work.runs) if fnmatch.fnmatchcase(run.name, "[!.]*.run")]


def read_table(work: Work, run: storage.Stat) -> RunTable:
    """Raises DamageError, after removing a damaged run so that its samples are converted again."""
    path, end = storage.join(work.runs, run.name), run.size - _FOOTER.size
    if end >= 0 and len(footer := storage.read_range(path, end, _FOOTER.size)) == _FOOTER.size:
        count, size, crc, magic = _FOOTER.unpack(footer)
        if (
            magic == _MAGIC
            and size <= end
            and crc32c(tail := storage.read_range(path, end - size, size)) == crc
        ):
            rows = np.frombuffer(tail, TABLE, min(count, size // TABLE.itemsize))
            if len(rows) == count and rows["stored"].sum() == end - size:
                at, pieces = rows.nbytes, None
                if tail[at : at + 1] == b"+":
                    pieces = np.frombuffer(tail, PIECE, count, at + 1)
                    at += 1 + pieces.nbytes
                drops, extras, columns, repairs, notes = json.loads(tail[at:])
                columns = {Column(name, kind, tuple(shape), *form) for name, kind, shape, *form in columns}
                drops = [Drop(*drop) for drop in drops]
                return RunTable(rows, drops, set(map(tuple, extras)), columns, dict(repairs), pieces, notes)
    if (now := storage.stat(path)).size != run.size:  # Another worker has just freed it.
        return read_table(work, now)
    raise discard_damaged(path, f"The work file {path} was damaged")


def read_tables(work: Work, runs: Iterable[storage.Stat]) -> Iterator[RunTable]:
    return storage.concurrently(lambda run: read_table(work, run), runs, at=work.runs)


def discard_damaged(run: str, problem: str) -> DamageError:
    storage.remove(run)
    return DamageError(f"{problem}. The samples concerned will be converted again.")


def covered_positions(work: Work, count: int) -> np.ndarray:
    """A mask of the positions whose final outcome some sound run holds."""
    covered, parts = np.zeros(count, bool), []

    def cover(run: storage.Stat) -> None:
        with contextlib.suppress(DamageError):
            table = read_table(work, run)
            if table.pieces is None:
                covered[table.rows["position"][table.final()]] = True
            else:
                parts.append((table.rows["position"].copy(), table.pieces.copy(), table.final()))

    storage.for_each(cover, list_runs(work), at=work.runs)
    if parts:
        positions, pieces, final = map(np.concatenate, zip(*parts, strict=True))
        covered[positions[np.logical_and(*whole_attempts(pieces, final))]] = True
    return covered


def whole_attempts(pieces: np.ndarray, final: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the outcomes whose attempt has all its outcomes here, and of those where all are `final`."""
    _, attempts, sizes = np.unique(pieces["attempt"], return_inverse=True, return_counts=True)
    is_whole = np.bincount(attempts, pieces["count"], len(sizes)) == sizes
    return is_whole[attempts], (np.bincount(attempts, ~final, len(sizes)) == 0)[attempts]


def run_paths(work: Work, runs: Sequence[storage.Stat]) -> list[str]:
    return [storage.join(work.runs, run.name) for run in runs]


def as_blocks(rows: np.ndarray) -> np.ndarray:
    """A view without fields, which NumPy would otherwise copy one by one."""
    return rows.view(f"V{rows.itemsize}")


def contents_of(made: np.ndarray) -> np.ndarray:
    """The hash of the image that each of these MADE came from."""
    return made["fingerprint"][:, 3].astype(np.uint64) << np.uint64(32) | made["fingerprint"][:, 0]
