"""What tables and --label_regex say about each row of the census."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column, ObjectNames
from beam_pipelines.format.manifest import Unused
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.tables.matching import Keys


@dataclass
class Listed:
    """A column is None where nothing gives it."""

    labels: Coded | None = None
    splits: Coded | None = None
    attributes: np.ndarray | None = None
    attribute_names: list[str] = field(default_factory=list)
    landmarks: np.ndarray | None = None
    """Ten numbers a row, NaN where there are none."""
    unlisted: dict[str, np.ndarray] = field(default_factory=dict)
    """By rule, a mask of the rows that it leaves out."""
    label_rule: str | None = None
    """The one among them that comes from the tables of labels."""
    missing: int = 0
    """How many listed files the input lacks."""
    notices: list[str] = field(default_factory=list)
    schema: list[Column] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    groups: np.ndarray | None = None
    """For --group_column, a number that rows with equal values share. A blank has one of its own."""
    object_names: ObjectNames | None = None
    object_labels: tuple[np.ndarray, np.ndarray] | None = None
    """The row and the class of each object."""
    id_columns: dict[str, np.ndarray] = field(default_factory=dict)
    """For each column whose title suggests an id, a number that equal values share. A blank is -1."""


def label_by_pattern(listed: Listed, pattern: str, keys: Keys) -> None:
    search = re.compile(pattern)
    codes: dict[str | None, int] = {None: 0}
    group = "label" if "label" in search.groupindex else 1
    matches = (search.search(unicodedata.normalize("NFC", key)) for _, key in keys())
    labels = ((found[group] or None) if found else None for found in matches)
    column = np.fromiter((codes.setdefault(label, len(codes)) for label in labels), np.uint32)
    if len(codes) == 1:
        raise UsageError(f"--label_regex {pattern} matches no key. The first is {next(iter(keys()))[1]!r}.")
    listed.labels = Coded(column, list(codes))
    listed.unlisted["--label_regex"] = column == 0


def read_missing(path: str) -> Iterator[tuple[str, str]]:
    """The keys and reasons that the join wrote."""
    with storage.open_read(path) as file:
        yield from (tuple(json.loads(line)) for line in file)
