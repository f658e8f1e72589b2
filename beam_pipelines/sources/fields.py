"""The values that a packed file holds beside each image, as `Entry.fields` takes them."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines.format.manifest import Unused

MOST_NUMBERS = 1024
MOST_TEXT_BYTES = 16 << 10
"""The scan holds every field of every sample, so larger values are left out."""

LABEL_NAMES = ("label", "labels", "class", "target")
"""What a column of classes is called, in order of preference."""


def field_name(name: str) -> str:
    """A stored name, changed if it would be taken for an annotation or for a private column."""
    return f"field{name}" if name.startswith("_") else name.replace("objects/", "objects.")


def left_out(kind: str, names: Sequence[object], remedy: str = "") -> list[Unused]:
    """The line of the account for these arrays or features, if there are any."""
    return [Unused(kind, len(names), str(names[0]), remedy)] if names else []
