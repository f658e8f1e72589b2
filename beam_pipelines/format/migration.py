"""Manifests of release 0.1.0, brought to today's form. No other module knows of that release."""

from __future__ import annotations

import math
from typing import Any

_BATCH_FLAGS = {"pk": ("--classes_per_batch", "--images_per_class"), "partial_fc": ("--images_per_batch",)}


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A manifest's parsed JSON, with the fields that 0.1.0 left to be worked out from the job's flags."""
    flags, order = content["job"]["flags"], content.get("order")
    implied: dict[str, Any] = {}
    if "--channels" in flags:
        implied["channels"] = int(flags["--channels"])
    if order in _BATCH_FLAGS:
        implied["batch_size"] = math.prod(int(flags.get(name, 0)) for name in _BATCH_FLAGS[order]) or None
    # Folders may have these names too, but they have a listing, and are shuffled by default.
    implied["paired"] = (
        content["classes"] == ["different", "same"]
        and (order == "source" or "--order" in flags)
        and not content["job"].get("listing")
        and not any(split["records"] % 2 for split in content["splits"].values())
    )
    return implied | content
