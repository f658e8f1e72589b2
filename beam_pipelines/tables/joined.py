"""The protocol behind all that is known about samples: label files, annotations and a source's own fields."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from beam_pipelines.format.column import Column, ObjectNames
from beam_pipelines.format.manifest import Unused


class Row(NamedTuple):
    """What a table says about one image. None is a blank."""

    line: int
    """Its place in the file, for messages."""
    name: str
    """The image's key, or the end of its path, with or without the extension."""
    label: int | str | None = None
    split: str | None = None
    attributes: Sequence[float] = ()
    landmarks: Sequence[float] = ()
    columns: Mapping[str, Any] = {}
    """For `Sample.columns`. Those named `_*` are in no schema, and may hold whatever can be pickled."""
    text: str | None = None
    group: str | None = None
    tags: Sequence[str] = ()
    """Its classes, where an image may have several."""
    ids: Sequence[str | None] = ()
    """One for each of the table's `id_names`."""


class Joined(abc.ABC):
    """A table that the plan joins to the samples. It calls `names` a few times, and then `rows` once."""

    path: str
    split: str | None = None
    """That of all its rows. A name that fits several images means the one in this split."""
    input: int | None = None
    """The number of the only input that it is about."""
    kind: Hashable = None
    """Tables of one kind continue each other. A sample with no row in any of them is filtered."""
    default: Mapping[str, Any] | None = None
    """If given, such a sample is kept instead, and gets these columns."""
    strict: bool = True
    """A row without an image is a reject. Otherwise it is counted as unused."""
    is_own: bool = False
    """It has a row for each sample, in their order."""
    has_labels: bool = False
    has_splits: bool = False
    has_landmarks: bool = False
    has_tags: bool = False
    has_groups: bool = False
    attribute_names: Sequence[str] = ()
    id_names: Sequence[str] = ()
    """Columns that may name a patient or the like, whose images should not straddle splits."""

    # The plan looks at these only after `rows`, which may fill them.
    schema: Sequence[Column] = ()
    object_names: ObjectNames | None = None
    unused: Sequence[Unused] = ()
    notices: Sequence[str] = ()

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]:
        """Always in the same order, which need not be that of the samples."""

    def names(self) -> Iterator[str]:
        """The `name` of each of `rows`. Worth overriding where that is quicker."""
        return (row.name for row in self.rows())
