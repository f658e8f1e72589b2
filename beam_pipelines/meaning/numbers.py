"""Numbers as people write them. One cell such as `1,234` has two readings, so a whole column is judged."""

from __future__ import annotations

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipelines.format.arrow import texts, to_list
from beam_pipelines.meaning.cells import BLANKS

_GROUPING = {".": "[, '\xa0\u202f]", ",": "[. '\xa0\u202f]"}
"""What may separate thousands beside each decimal mark."""
_WIDE = {0x2212: "-"} | {0xFEE0 + ord(mark): mark for mark in "0123456789.+-"}
_EXACT_IN_FLOATS = 2**24


def _notation(mark: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}({_GROUPING[mark]}\d{{3}})+"
    return rf"[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"


_FORMS = {
    "empty": "",
    "blank": "|".join(map(re.escape, sorted(BLANKS))),
    "whole": r"[-+]?(0|[1-9]\d{0,6})|[-+]?[1-9]\d{0,2}[ '\xa0\x{202f}]\d{3}",
    "truth": "(?i:true|false)",
    "answer": "(?i:yes|no)",
    "code": r"[-+]?(0\d+|9\d{18}|\d{20,})",
    "long": r"[-+]?(\d{8,}(\.0*)?|[1-9]\d{0,2}([., '\xa0\x{202f}]\d{3}){2,5})",
    "padded.": r"[-+]?[1-9]\d{0,2}\.\d\d0",
    "padded,": r"[-+]?[1-9]\d{0,2},\d\d0",
    "doubtful.": r"[-+]?[1-9]\d{0,2}\.\d{3}",
    "doubtful,": r"[-+]?[1-9]\d{0,2},\d{3}",
    "round": r"[-+]?\d+\.0*",
    "power": r"[-+]?\d+[eE][-+]?\d+",
    ".": _notation("."),
    ",": _notation(","),
}
"""A cell has the first form that it fits, or else `text`. A `long` number loses digits in a float."""
NOT_NUMBERS = frozenset({"text", "code", "answer"})

Forms = dict[str, str]
"""The forms of a column's cells, each with one cell of that form."""


def forms_of(cells: pa.Array) -> Forms:
    if not pa.types.is_string(cells.type):
        return _forms_of_typed(cells)
    forms, left = {}, _plain_digits(pc.unique(cells).drop_null())
    for form, pattern in _FORMS.items():
        fits = pc.match_substring_regex(left, f"^({pattern})$")
        if fits.true_count:
            forms[form], left = left.filter(fits)[0].as_py(), left.filter(pc.invert(fits))
    return forms | ({"text": to_list(left[:1])[0]} if len(left) else {})


def _forms_of_typed(cells: pa.Array) -> Forms:
    if cells.null_count == len(cells):
        return {}
    if pa.types.is_boolean(cells.type):
        return {"truth": ""}
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return {"text": ""}
    numbers = cells.cast(pa.float64(), safe=False)
    if not pc.all(pc.equal(numbers, pc.floor(numbers))).as_py():
        return {"float": ""}
    most = pc.max(pc.abs(numbers)).as_py()
    if most >= 2**63:
        return {"code" if pa.types.is_integer(cells.type) else "float": ""}
    return {
        "long"
        if most > _EXACT_IN_FLOATS
        else "whole"
        if pa.types.is_integer(cells.type)
        else "whole float": ""
    }


def decimal_mark(forms: Forms, others: Collection[Forms], usual: str) -> str:
    """The decimal mark of a column. Raises ValueError with a cell that could be read in two ways.

    `others` are the other columns of its table, and `usual` is the mark that goes with the table's delimiter.
    """
    for evidence in ([forms], others):
        proven = {mark for found in evidence for mark in ".," if mark in found}
        proven |= {"." for found in evidence if "round" in found}
        proven |= {
            ",."[mark == ","] for found in evidence for mark in ".," if found.get("long", "").count(mark) > 1
        }
        if len(proven) == 1:
            return proven.pop()
    for mark, other in (".,", ",."):
        if cell := forms.get(f"padded{mark}") or forms.get(f"doubtful{mark}"):
            # A program that writes 12.500 for twelve and a half would not write 950 without decimals.
            if "whole" in forms and f"padded{mark}" in forms:
                return other
            if "whole" not in forms and mark in (".", usual):
                return mark
            raise ValueError(cell)
    return "."


def are_whole(forms: Collection[str], mark: str) -> bool:
    """Whether the numbers are integers. pandas writes them as 7.0 once their column has a blank."""
    fractions = {".", ",", "power", "float", f"padded{mark}", f"doubtful{mark}"}
    return not (fractions if "long" in forms else fractions | {"round", "whole float"}) & set(forms)


def as_numbers(cells: pa.Array, mark: str, type: pa.DataType) -> tuple[pa.Array, int | None]:
    """The numbers, with a null for each blank, and the place of the first cell that holds no number."""
    if not pa.types.is_string(cells.type):
        return cells.cast(type, safe=False), None
    coded = cells.dictionary_encode()
    values = _plain_digits(coded.dictionary)
    values = pc.replace_substring_regex(values, "^(?i:true|yes)$", "1")
    values = pc.replace_substring_regex(values, "^(?i:false|no)$", "0")
    is_number = pc.match_substring_regex(values, f"^({_notation(mark)})$")
    is_wrong = pc.invert(pc.or_(is_number, pc.is_in(values, texts(sorted(BLANKS)))))
    values = pc.if_else(is_number, values, None)
    values = pc.replace_substring(pc.replace_substring_regex(values, rf"^\+|{_GROUPING[mark]}", ""), ",", ".")
    if pa.types.is_integer(type):
        values = pc.replace_substring_regex(values, r"\.0*$", "")
    wrong = pc.index(is_wrong.take(coded.indices), True).as_py() if is_wrong.true_count else None
    return values.cast(type).take(coded.indices), wrong


def _plain_digits(cells: pa.Array) -> pa.Array:
    """Japanese keyboards type wide digits, and word processors a long minus."""
    if pc.string_is_ascii(cells).false_count:
        return texts([cell.translate(_WIDE) for cell in to_list(cells)])
    return cells
