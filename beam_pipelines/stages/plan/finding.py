"""Which sample each row of a table is about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.tables.annotations.choice import plain_path
from beam_pipelines.tables.joined import Joined
from beam_pipelines.tables.label_table import Table
from beam_pipelines.tables.matching import (
    MISSING,
    AmbiguousNameError,
    Keys,
    Names,
    NoMatchError,
    first_against_numbers,
    match_names,
    numeric_order,
)
from beam_pipelines.tables.table import names_by_id

_NOBODY = ("", "\0")


def find_samples(
    table: Joined, tables: Sequence[Joined], keys: Keys, splits: Coded, inputs: np.ndarray, notices: list[str]
) -> np.ndarray:
    """The sample of each row, or MISSING. `inputs` has the number of each sample's input."""
    if table.is_own:
        return np.arange(len(inputs))
    # `val.txt` is also the list of a split `validation`, which keeps its name.
    homes = [name for name in splits.values if table.split and name.lower()[:3] == table.split[:3]]
    at_home = splits.where([name in homes for name in splits.values])
    table.split = homes[0] if homes else table.split
    if table.input is not None:
        keys = _among(keys, inputs == table.input)
    if isinstance(table, Table) and table.columns.path is None:
        found = _in_order(table, keys, splits, notices)
    else:
        try:
            found = _by_name(table, tables, keys, at_home, notices)
        except NoMatchError as error:
            if table.strict or table.default is None:
                raise UsageError(str(error)) from None
            found = np.full(sum(1 for _ in table.names()), MISSING)
        except AmbiguousNameError as error:  # A runner passes on only the plain kind.
            raise UsageError(str(error)) from None
    if isinstance(table, Table) and table.split and not at_home[found[found != MISSING]].all():
        notices.append(f"Took {table.name} for a list of the split {table.split}.")
    return found


def _by_name(
    table: Joined, tables: Sequence[Joined], keys: Keys, at_home: np.ndarray, notices: list[str]
) -> np.ndarray:
    if isinstance(table, Table) and not table.strict:
        keys = _beside(keys, table.path)
    try:
        return _match(table, table.names, keys, at_home, notices)
    except NoMatchError:
        if not isinstance(table, Table) or not (by_id := names_by_id(table, tables)):
            raise
    notices.append(f"{table.name} names its images by the ids in {by_id[0]}.")
    return _match(table, by_id[1], keys, at_home, notices)


def _match(table: Joined, names: Names, keys: Keys, at_home: np.ndarray, notices: list[str]) -> np.ndarray:
    """A name that fits several samples means the one in the table's own split, or else in its folder."""
    samples = len(at_home)
    try:
        found, spelling = match_names(table.path, names, keys, samples)
    except AmbiguousNameError as error:
        nearer = _among(keys, at_home) if at_home.any() else _right_beside(keys, table.path)
        try:
            found, spelling = match_names(table.path, names, nearer, samples)
        except NoMatchError:
            raise error from None
    if ignored := spelling.describe():
        notices.append(f"The names in {storage.basename(table.path)} were matched ignoring {ignored}.")
    return found


def _among(keys: Keys, wanted: np.ndarray) -> Keys:
    return lambda: (key if is_in else _NOBODY for key, is_in in zip(keys(), wanted, strict=True))


def _beside(keys: Keys, path: str) -> Keys:
    """The keys as seen from the folder of a table, if it lies in a folder of its input."""

    def nearer() -> Iterator[tuple[str, str]]:
        root, inner = "", ""
        for next_root, key in keys():
            if next_root != root:
                root, inner = next_root, _folder_within(path, next_root)
            yield (f"{root}/{inner}", key[len(inner) :]) if key.startswith(inner) else _NOBODY

    return nearer


def _right_beside(keys: Keys, path: str) -> Keys:
    """Those in the table's own folder or its `images`. Further down may be masks that share their names."""
    below = _beside(keys, path)
    return lambda: (_NOBODY if "/" in key[1].removeprefix("images/") else key for key in below())


def _folder_within(path: str, root: str) -> str:
    """Empty, or with a closing slash. No key starts with what a table outside the root gives."""
    folder = plain_path(storage.absolute(storage.parent(path) or ".") + "/")
    top = storage.absolute(root).rstrip("/") + "/"
    return folder.removeprefix(top) if folder.startswith(top) else "\0"


def _in_order(table: Table, keys: Keys, own_splits: Coded, notices: list[str]) -> np.ndarray:
    """The sample of each row of a table that names none."""
    samples = len(own_splits.codes)
    if (rows := sum(1 for _ in table.names())) != samples:
        raise UsageError(
            f"{table.path} has {rows:,} rows for {samples:,} samples, and no column of names to match "
            "them by. If it has one, give --path_column."
        )
    if table.options.label_order == "numeric":
        return numeric_order(keys, own_splits.codes)
    if table.options.label_order is None and (pair := first_against_numbers(keys)):
        notices.append(
            f"The rows of {table.name} went to the samples in an order where {pair[0]} "
            f"comes before {pair[1]}. If they follow the numbers instead, give --label_order numeric."
        )
    return np.arange(samples)
