"""HTML in which every string is text, unless it was built here."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from beam_pipelines.wording import printable

_VOID = {"img", "meta", "link"}


@dataclass(frozen=True)
class Markup:
    source: str


def tag(selector: str, /, *children: Any, **attributes: str) -> Markup:
    """An element such as `div.card`. Children are markup, text, numbers, None, or iterables of those."""
    name, *classes = selector.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    opening = "".join(f' {key.replace("_", "-")}="{_render(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{opening}>" + ("" if name in _VOID else f"{_render(children)}</{name}>"))


def table(headings: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Markup:
    head = [tag("th", heading) for heading in headings]
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", tag("tr", head)) if head else None, tag("tbody", body))


def _render(content: Any) -> str:
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return html.escape(printable(content))
    if isinstance(content, int):
        return f"{content:,}"
    return "" if content is None else "".join(map(_render, content))
