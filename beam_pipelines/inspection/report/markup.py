"""HTML in which every string is text, unless it was built here."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from beam_pipelines.inspection.report.style import SPLIT_COLOURS
from beam_pipelines.wording import printable

TABLE_ROWS = 30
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


def heading(anchor: str, title: str, text: str) -> list[Markup]:
    return [tag("h2", title, id=anchor), tag("p", text)]


def tally(title: str, counts: Mapping[str, int]) -> Markup:
    most = max(counts.values())
    rows = ([name, bar([(count, SPLIT_COLOURS[-1])], most), count] for name, count in counts.items())
    return tag("div.card", tag("h3", title), table([], rows))


def bar(parts: Sequence[tuple[int, str]], full: int) -> Markup:
    styles = (f"width:{count / full:.2%};background:{colour}" for count, colour in parts if count)
    return tag("div.bar", (tag("i", style=style) for style in styles))


def _render(content: Any) -> str:
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return html.escape(printable(content))
    if isinstance(content, int):
        return f"{content:,}"
    return "" if content is None else "".join(map(_render, content))
