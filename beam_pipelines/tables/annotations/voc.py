"""Pascal VOC: an XML file for each image, named like it. Coordinates are taken as written."""

from __future__ import annotations

import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.text import as_text
from beam_pipelines.tables.annotations.base import (
    Found,
    Parsed,
    object_columns,
    stated_size,
)
from beam_pipelines.tables.annotations.check import FAULT, INSTANCES_FILE, SIZE
from beam_pipelines.tables.cells import as_label, as_number
from transforms.annotations import DIFFICULT

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARED = re.compile(rb"<\?xml[^>]*encoding=[\"']([\w-]+)")


def is_voc(head: bytes) -> bool:
    return re.search(r"<annotation[\s>]", as_text(head[: len(head) & ~1])) is not None


def read_voc(found: Found) -> Parsed:
    parsed = Parsed(empty=_columns([]))
    for path, data in found.contents():
        stem = path[: -len(".xml")]
        try:
            if isinstance(data, str):
                raise ValueError(data)
            columns = read_xml(data)
        except ValueError as error:
            columns = {FAULT: f"{storage.basename(path)} cannot be read: {error}"}
        if found.helper:
            columns[INSTANCES_FILE] = storage.join(found.helper, f"{stem}.png")
        parsed.images[stem] = columns
    return parsed


def read_xml(data: bytes) -> dict[str, Any]:
    """The columns of one image. Raises ValueError."""
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root = ElementTree.fromstring(_decoded(data))
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are never expanded") from None
    except ParseError as error:
        raise ValueError(str(error)) from None
    if root.tag != "annotation":
        raise ValueError(f"it holds <{root.tag:.40}>, not <annotation>")
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    return _columns([one for one in root.findall("object") if len(one)]) | {SIZE: size}


def _decoded(data: bytes) -> str:
    """Expat reads few encodings itself. Labelling tools also put `&` in paths as it is."""
    try:
        text = data.decode(declared[1].decode()) if (declared := _DECLARED.match(data)) else as_text(data)
    except (LookupError, UnicodeError):
        text = as_text(data)
    return text.lstrip() if "<![CDATA[" in text else re.sub(r"&(?!#?\w+;)", "&amp;", text.lstrip())


def _columns(objects: list[Element]) -> dict[str, Any]:
    names = [(one.findtext("name") or "").strip() for one in objects]
    if not all(names):
        raise ValueError("an object has no <name>")
    labels = [name if (label := as_label(name)) is None else label for name in names]
    difficult = [as_number((one.findtext("difficult") or "").strip()) == 1 for one in objects]
    return object_columns(list(map(_box, objects)), labels) | {DIFFICULT: np.array(difficult, np.int64)}


def _box(one: Element) -> list[float]:
    """By tag, since tools order them differently. The boxes of an object's parts are not its own."""
    numbers = [as_number((one.findtext(f"bndbox/{corner}") or "").strip()) for corner in _CORNERS]
    return [np.nan if number is None else number for number in numbers]
