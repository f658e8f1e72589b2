"""Kept columns: the one type that holds all their cells exactly, in every table that has them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipelines.format.arrow import as_cell, described, texts, to_list
from beam_pipelines.meaning.numbers import NOT_NUMBERS, are_whole
from beam_pipelines.tables.sheet import Sheet, column


def stored_name(title: str) -> str:
    """A kept column must not pass for an annotation, or for a column with a role."""
    return f"column_{title}" if title == "mask" or title.startswith(("_", "objects/")) else title


def kept_type(title: str, sheets: Sequence[Sheet]) -> pa.DataType:
    types = {type for sheet in sheets for type in sheet.rows.types[title]} - {pa.null()}
    if types == {pa.binary()}:
        return pa.binary()
    if any(map(pa.types.is_list, types)):
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema([(title, type)]) for type in types]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        return pa.string()
    forms = {form for sheet in sheets for form in sheet.forms(title)} - {"empty", "blank"}
    if (
        not forms
        or forms & NOT_NUMBERS
        or any(pa.string() in s.rows.types[title] and not s.is_text for s in sheets)
    ):
        return pa.string()
    return (
        pa.int64() if all(are_whole(forms, sheet.decimal_mark(title)) for sheet in sheets) else pa.float64()
    )


def as_kept(sheet: Sheet, batch: pa.Table, title: str, type: pa.DataType) -> pa.Array:
    if type in (pa.int64(), pa.float64()):
        return sheet.numbers(batch, title, type)
    if type == pa.string():
        return as_texts(column(batch, title))
    return column(batch, title).cast(type, safe=False)


def as_texts(cells: pa.Array, join_lists: bool = False) -> pa.Array:
    """An empty text is a blank. A list becomes its JSON, or with `join_lists` a line for each text."""
    if join_lists and pa.types.is_list(cells.type) and described("", cells.type).kind == "text":
        cells = texts([(items and "\n".join(filter(None, items))) or None for items in to_list(cells)])
    elif pa.types.is_integer(cells.type):
        cells = cells.cast(pa.string())
    elif not pa.types.is_string(cells.type):
        cells = texts(list(map(as_cell, to_list(cells))))
    is_empty = pc.equal(cells, "")
    return pc.if_else(is_empty, None, cells) if is_empty.true_count else cells
