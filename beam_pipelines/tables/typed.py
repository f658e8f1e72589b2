"""Kept columns: the one type that holds all their cells exactly, and each value in it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.format.schema import cells_of
from beam_pipelines.tables.cells import as_label, as_number, is_blank

_EXACT_IN_FLOATS = 2**24
_CODE = re.compile(r"[-+]?0[0-9]+|[-+]?[0-9]{19,}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")
_TRUTHS = {"true": 1, "false": 0}

Sign = tuple[str, tuple[int, ...]]
"""What a cell needs: a kind of column and a shape. Of floats, `round` and `long` ones are whole."""


class Typed(str):
    """A cell from a format that has types. As text, it is judged by the same rules as any other."""

    __slots__ = ("value",)
    value: Any


class Cells(list[str]):
    """A row from a format that has no comments, and never repeats its header."""


def as_cell(value: Any) -> str:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype.kind in "OSU"):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | tuple | dict):
        text = json.dumps(value, ensure_ascii=False, default=str)
    elif isinstance(value, np.ndarray):
        text = f"array {value.shape}"
    elif isinstance(value, bytes):
        text = value.decode("utf-8", "replace")
    else:
        text = str(int(value) if isinstance(value, bool) else value)
    cell = Typed(text.strip())
    cell.value = value
    return cell


def items_of(cell: str) -> list[str] | None:
    """The cells within one that holds a list."""
    is_list = isinstance(cell, Typed) and isinstance(cell.value, list | tuple | np.ndarray)
    return list(map(as_cell, cell.value)) if is_list else None  # type: ignore[attr-defined]


def sign_of(cell: str) -> Sign | None:
    """None for a blank."""
    if isinstance(cell, Typed) and not isinstance(cell.value, int | float):
        try:
            return next(((column.kind, column.shape) for column, _ in cells_of({"cell": cell.value})), None)
        except UsageError:  # A date, or something nested.
            return "text", ()
    if is_blank(cell):
        return None
    if cell.lower() in _TRUTHS or (_INTEGER.fullmatch(cell) and -(2**63) <= int(cell) < 2**63):
        return "int64", ()
    if isinstance(cell, Typed) and isinstance(cell.value, float) and not cell.value.is_integer():
        return "float", ()
    if _CODE.fullmatch(cell) or cell.isalpha() or as_number(cell) is None:
        return "text", ()
    if isinstance(whole := as_label(cell), int):
        return "long" if abs(whole) > _EXACT_IN_FLOATS else "round", ()
    return "float", ()


def is_spoiled_as_float(cell: str) -> bool:
    """Whether it is an identifier that would lose its last digits, or its leading zeros."""
    if len(cell) < 8 and not cell.startswith("0"):
        return False
    whole = as_label(cell) if "e" not in cell.lower() else None
    return bool(_CODE.fullmatch(cell)) or (isinstance(whole, int) and abs(whole) > _EXACT_IN_FLOATS)


def column_for(name: str, signs: Collection[Sign]) -> Column:
    kinds, shapes = {kind for kind, _ in signs}, {shape for _, shape in signs}
    if len(shapes) != 1:
        return Column(name, "text")
    if kinds <= {"int64", "round", "long", "float"}:
        # pandas writes whole numbers as 7.0 once their column has a blank.
        is_whole = kinds == {"int64"} or ("long" in kinds and "float" not in kinds)
        return Column(name, "int64" if is_whole else "float", *shapes)
    return Column(name, *kinds, *shapes) if len(kinds) == 1 else Column(name, "text")  # type: ignore[arg-type]


def value_of(cell: str, column: Column) -> Any:
    """None for a blank. Among texts, `NA` is a text."""
    value = cell.value if isinstance(cell, Typed) else cell
    if not cell and not isinstance(value, bytes):
        return None
    if column.shape and column.kind in ("int64", "float"):
        return np.asarray(value, np.int64 if column.kind == "int64" else np.float32) if len(value) else None
    if column.shape:
        return list(value) or None
    if column.kind == "bytes":
        return value
    if column.kind == "text":
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return value if isinstance(value, str) else str(as_cell(value))
    if is_blank(cell):
        return None
    if column.kind == "float":
        return value if isinstance(value, float) else as_number(cell)
    return int(cell) if _INTEGER.fullmatch(cell) else _TRUTHS.get(cell.lower(), as_label(cell))
