"""Pascal VOC: an XML file for each image, named like it. Coordinates are taken as written."""

from __future__ import annotations

import itertools
import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import as_text, ascii_of
from beam_pipelines.meaning.boxes import FAULT, INSTANCES_FILE, SIZE, stated_size
from beam_pipelines.tables.annotations.base import Request, object_columns
from beam_pipelines.tables.table import NAME, Table
from transforms.annotations import DIFFICULT

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARED = re.compile(rb"<\?xml[^>]*encoding=[\"']((?i:gb|big5|iso-8859|windows-|shift_|euc-)[\w-]*)")


def is_voc(head: bytes) -> bool:
    return re.search(r"<annotation[\s>]", ascii_of(head)) is not None


def read_voc(request: Request) -> Table:
    def row(path: str, data: bytes | str) -> dict[str, Any]:
        stem, helper = path[: -len(".xml")], request.found.helper
        try:
            if isinstance(data, str):
                raise ValueError(data)
            declared = (found := _DECLARED.match(data)) and found[1].decode()
            columns = read_xml(as_text(data, path, request.reading.encoding or declared))
        except UsageError:
            raise
        except (LookupError, ValueError) as error:
            columns = {FAULT: f"{storage.basename(path)} cannot be read: {error}"}
        return columns | {NAME: request.name(stem), INSTANCES_FILE: helper and f"{helper}/{stem}.png"}

    return request.table_of_images(itertools.starmap(row, request.found.contents()), _columns([]))


def read_xml(text: str) -> dict[str, Any]:
    """The columns of one image. Raises ValueError."""
    from defusedxml import DefusedXmlException, ElementTree

    if "<![CDATA[" not in text:  # Labelling tools write the `&` in a path as it is.
        text = re.sub(r"&(?!#?\w+;)", "&amp;", text)
    try:
        root = ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are never expanded") from None
    except ParseError as error:
        raise ValueError(str(error)) from None
    if root.tag != "annotation":
        raise ValueError(f"it holds <{root.tag:.40}>, not <annotation>")
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    return _columns([one for one in root.findall("object") if len(one)]) | {SIZE: size}


def _columns(objects: list[Element]) -> dict[str, Any]:
    names = [(one.findtext("name") or "").strip() for one in objects]
    if not all(names):
        raise ValueError("an object has no <name>")
    difficult = [(one.findtext("difficult") or "").strip().lower() in ("1", "true", "yes") for one in objects]
    boxes = [[_number(one.findtext(f"bndbox/{corner}")) for corner in _CORNERS] for one in objects]
    return object_columns(boxes, names) | {DIFFICULT: np.array(difficult, np.int64)}


def _number(text: str | None) -> float:
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        return np.nan
