"""Output layouts. A new one is a module and an entry in this table."""

from __future__ import annotations

import pkgutil

from beam_pipelines.errors import UsageError, suggestion
from beam_pipelines.layouts.base import Layout

LAYOUTS = {
    "default": "beam_pipelines.layouts.default:DefaultLayout",
}


def find_layout(name: str) -> Layout:
    if name not in LAYOUTS:
        raise UsageError(
            f"There is no layout {name!r}; there are {', '.join(LAYOUTS)}.{suggestion(name, LAYOUTS)}"
        )
    return pkgutil.resolve_name(LAYOUTS[name])()
