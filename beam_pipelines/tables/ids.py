"""Lists that name their images by an id, to which another list gives a path, as CUB's do."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipelines import storage
from beam_pipelines.meaning.cells import is_image_name
from beam_pipelines.meaning.roles import find_roles
from beam_pipelines.meaning.titles import named
from beam_pipelines.meaning.wishes import Wishes
from beam_pipelines.tables.header import ID_SPLITS
from beam_pipelines.tables.kept import as_texts
from beam_pipelines.tables.labels import Cast
from beam_pipelines.tables.opening import read_sheet
from beam_pipelines.tables.sheet import Reading, Sheet

_PATHS = "images.txt"


def join_by_ids(casts: Sequence[Cast], reading: Reading) -> None:
    """Makes each such list name its images by their paths."""
    for cast in casts:
        title, sheet = cast.roles.one("key"), cast.sheet
        if not title or _names_images(sheet, title):
            continue
        others = [other for other in casts if other is not cast]
        if sheet.is_untitled or sheet.name == ID_SPLITS:
            title = "column 1"
            if storage.exists(path := storage.join(storage.parent(sheet.path), _PATHS)):
                beside = read_sheet(path, reading)
                others.append(Cast(beside, find_roles(beside.glance, Wishes(), {"key"})))
        for other in others:
            ids, paths = named(title, other.sheet.titles), other.roles.one("key")
            if ids and paths and ids != paths and _names_images(other.sheet, paths):
                both = (pa.concat_arrays([*map(as_texts, other.sheet.column(one))]) for one in (ids, paths))
                cast.names = functools.partial(_paths_of, *both)
                sheet.notices.append(f"{sheet.name} names its images by the ids in {other.sheet.name}.")
                break


def _names_images(sheet: Sheet, title: str) -> bool:
    return any(is_image_name(str(value)) for value in sheet.glance.columns[title])


def _paths_of(ids: pa.Array, paths: pa.Array, cells: pa.Array) -> pa.Array:
    return pc.coalesce(paths.take(pc.index_in(cells, ids)), cells)
