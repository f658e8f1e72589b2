"""A table with a row for each box."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Unused
from beam_pipelines.sources.splits import is_split
from beam_pipelines.tables import text
from beam_pipelines.tables.annotations.base import Found, Parsed, object_columns, stated_size
from beam_pipelines.tables.annotations.check import RELATIVE, SIZE
from beam_pipelines.tables.cells import as_label, as_number, is_blank, is_image_name, plain
from beam_pipelines.tables.header import MOST_TITLE_LINES, is_comment, is_total

_TITLES = {
    "name": "filename imagename imagepath filepath image file path img imageid frame id",
    "label": "classname labelname categoryname class label category name classid categoryid labelid",
    "split": "split subset set",
    "left": "xmin x1 x0 left bboxx x",
    "top": "ymin y1 y0 top bboxy y",
    "right": "xmax x2 right",
    "bottom": "ymax y2 bottom",
    "centre x": "xcenter centerx xcentre cx xc",
    "centre y": "ycenter centery ycentre cy yc",
    "bbox": "bbox",
    "box width": "bboxwidth boxwidth bboxw w",
    "box height": "bboxheight boxheight bboxh h",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
}
_FORMATS = {
    "xyxy": ("left", "top", "right", "bottom"),
    "cxcywh": ("centre x", "centre y", "box width", "box height"),
    "xywh": ("left", "top", "box width", "box height"),
    "yxyx": ("top", "left", "bottom", "right"),
}
_SHAPES: dict[tuple[str, ...], str] = {roles: name for name, roles in _FORMATS.items()} | {("bbox",): "xywh"}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"-?\d*([.,])\d+")
_UNTITLED = ["filename", "xmin", "ymin", "xmax", "ymax", "class"]
"""RetinaNet's order, for a table without titles."""


def glance(path: str) -> list[str] | None:
    """The names of a few images. None for a table that holds no boxes."""
    titles, lines = _open(path)
    if not (columns := _find_columns(titles)):
        return None
    at = columns[0]["name"]
    return [cells[at].replace("\\", "/") for _, cells in itertools.islice(lines, 8) if len(cells) > at]


def read_boxes(found: Found, box_format: str | None = None) -> Parsed:
    titles, lines = _open(found.path)
    if not (columns := _find_columns(titles)):
        raise UsageError(f"{found.path} has no columns of boxes.")
    (places, shape), file = columns, storage.basename(found.path)
    meaning = _FORMATS[box_format or _SHAPES[shape]]
    parsed = Parsed(empty=object_columns([], []))
    objects: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
    doubtful, decimal_marks, has_whole = None, set[str](), False
    for line, cells in lines:
        # Where an image is named further right, the first cell may be a class such as "Total" or "#1".
        is_named = places["name"] > 0 and len(cells) >= len(titles) and cells[places["name"]]
        if cells == titles or (not is_named and (is_comment(cells) or is_total(cells[0]))):
            continue
        cells += [""] * (len(titles) - len(cells))
        row = {role: cells[at] for role, at in places.items()}
        for cell in (row[role] for role in (*shape, "width", "height") if role in row):
            if _THOUSANDS.fullmatch(cell):
                doubtful = doubtful or (line, cell)
            elif mark := _FRACTION.fullmatch(cell):
                decimal_marks.add(mark[1])
            has_whole = has_whole or cell.isdecimal()
        name = row["name"].replace("\\", "/")
        name = name.rpartition("/")[2] if found.flat else name
        try:
            if len(cells) > len(titles) or not name:
                raise ValueError(f"expected {len(titles)} cells, with the name of an image")
            parsed.images.setdefault(name, {SIZE: stated_size(row.get("width"), row.get("height"))})
            if split := row.get("split"):
                split = split.lower() if is_split(split) else split
                if parsed.splits.setdefault(name, split) != split:
                    raise ValueError(f"{name} is in two splits")
            if not all(is_blank(row[role]) or row[role] == "[]" for role in shape):
                if (label := as_label(row.get("label", "object"))) is None:
                    raise ValueError("the box has no class")
                objects[name].append((_box([row[role] for role in shape], meaning), label))
        except ValueError as error:
            raise UsageError(f"{found.path}, line {line}: {error}. Correct it.") from None
    if doubtful and has_whole and doubtful[1][-4] not in decimal_marks:
        raise UsageError(
            f"{found.path}, line {doubtful[0]}: {doubtful[1]} may be a fraction, or have a separator of "
            "thousands. Save the numbers without separators, or give fractions a fourth decimal."
        )
    numbers = [number for some in objects.values() for box, _ in some for number in box]
    relative = bool(numbers) and not any(number > 1.5 for number in numbers)
    for name, of in parsed.images.items():
        of |= object_columns([box for box, _ in objects[name]], [label for _, label in objects[name]])
        of |= {RELATIVE: 1} if relative else {}
    parsed.notices.append(
        f"{file}: a box is {', '.join(titles[places[role]] for role in shape)}, "
        f"taken as {', '.join(meaning)}, {'from 0 to 1' if relative else 'in pixels'}. "
        "--box_format changes that."
    )
    if others := [title for at, title in enumerate(titles) if title and at not in places.values()]:
        parsed.unused.append(Unused(f"column of {file}", len(others), others[0]))
    return parsed


def _open(path: str) -> tuple[list[str], Iterator[text.Line]]:
    encoding = text.find_encoding(path, None)
    lines = text.read_lines(path, encoding, text.find_delimiter(path, encoding))
    top = [line for line in itertools.islice(lines, MOST_TITLE_LINES) if not line[1][0].startswith("sep=")]
    for at, (_, cells) in enumerate(top):
        if _find_columns(cells):
            return cells, itertools.chain(top[at + 1 :], lines)
    cells = top[0][1] if top else [""]
    if is_image_name(cells[0]) and len(cells) in (1, 6) and None not in map(as_number, cells[1:5]):
        # With a number in the last place too, the class might as well be the first of the five.
        is_certain = len(cells) == 6 and as_number(cells[5]) is None
        return (_UNTITLED if is_certain else []), itertools.chain(top, lines)
    return [], lines


def _find_columns(titles: Sequence[str]) -> tuple[dict[str, int], tuple[str, ...]] | None:
    """The place of each role, and the roles that make a box."""
    plains = [plain(title) for title in titles]
    if {"x0", "y0", "x1", "y1"} <= set(plains):
        plains = [{"x1": "xmax", "y1": "ymax"}.get(title, title) for title in plains]
    if {"x3", "y3"} & set(plains):  # The corners of a polygon, or landmarks.
        return None
    places = {
        role: plains.index(known[0])
        for role, options in _TITLES.items()
        if (known := [title for title in options.split() if title in plains])
    }
    if "name" not in places and "name" in plains:
        places["name"] = plains.index("name")
        places = {role: at for role, at in places.items() if role == "name" or at != places["name"]}
    if not places.keys() & {"right", "bbox", "box width"} and places.keys() >= {"width", "height"}:
        places["box width"], places["box height"] = places.pop("width"), places.pop("height")
    shape = next((shape for shape in _SHAPES if places.keys() >= set(shape)), None)
    if not shape or "name" not in places:
        return None
    wanted = (*shape, "name", "label", "split", "width", "height")
    return {role: at for role, at in places.items() if role in wanted}, shape


def _box(cells: list[str], meaning: tuple[str, ...]) -> list[float]:
    cells = re.findall(r"[^\s,\[\]()]+", cells[0]) if len(cells) == 1 else cells
    numbers = [number for number in map(as_number, cells) if number is not None]
    if len(numbers) != 4 or len(cells) != 4:
        raise ValueError(f"{' '.join(cells)!r:.80} is not four numbers")
    if "right" in meaning:
        return [numbers[meaning.index(side)] for side in _FORMATS["xyxy"]]
    x, y, width, height = numbers
    if "centre x" in meaning:
        x, y = x - width / 2, y - height / 2
    return [x, y, x + width, y + height]
