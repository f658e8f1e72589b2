"""What the labels that a file stores with its images mean: classes, names or measurements."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines.options.source import SourceOptions

NOT_A_CLASS = "the label is not a class like the others (--stored_labels attributes keeps such samples)"


def as_class(number: float) -> int | None:
    """The class that a stored number names, if it is whole."""
    return int(number) if abs(number) < 2**63 and number % 1 == 0 else None


def as_text(value: bytes | str) -> str:
    """A stored name. Bytes that are not UTF-8 are kept, as they are in file names."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def are_classes(classes: Sequence[int | str | None], options: SourceOptions) -> bool:
    """Judges a whole file by some of its labels, None standing for one that names no class.

    All records of a dataset need the same features. So a few odd labels are damage, and their samples are
    rejects; many mean that the numbers are measurements, and are all kept as attributes.
    """
    if options.stored_labels != "auto":
        return options.stored_labels == "classes"
    return classes.count(None) * 10 <= len(classes)
