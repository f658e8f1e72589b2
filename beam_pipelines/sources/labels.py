"""What the labels that a file stores with its images mean: classes, names or measurements."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.folder_rules import names_an_image

DATASET_JSON = "dataset.json"
METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
"""What an imagefolder calls the table beside its images."""
NOT_A_CLASS = "the label is not a class like the others (--stored_labels attributes keeps such samples)"


def as_class(number: float) -> int | None:
    """The class that a stored number names, if it is whole."""
    return int(number) if abs(number) < 2**63 and number % 1 == 0 else None


def as_text(value: bytes | str) -> str:
    """A stored name. Bytes that are not UTF-8 are kept, as they are in file names."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def stylegan_labels(place: str, text: bytes) -> dict[str, Any] | None:
    """A class or a list of numbers by path, from the `dataset.json` in `place`.

    None if the file is some other program's, as many use that name.
    """
    try:
        table = json.loads(text)
        rows = table.get("labels") if isinstance(table, dict) else None
        if not rows:
            return {} if isinstance(table, dict) and set(table) == {"labels"} else None
        first = next(iter(rows)) if isinstance(rows, list | dict) else None
        if not (names_an_image(str(first)) if isinstance(rows, dict) else isinstance(first, list)):
            return None
        labels = dict(rows)
        for label in labels.values():
            if not isinstance(label, int | float | str | None) and np.array(label, np.float32).ndim != 1:
                raise ValueError(f"{label!r:.40} is neither a class nor a list of numbers")
    except (RecursionError, TypeError, ValueError) as error:
        if not re.match(rb'\W*"labels"', text):
            return None
        raise UsageError(f"{DATASET_JSON} in {place} is not a list of labels: {error}. Repair it.") from None
    return labels


def are_classes(classes: Sequence[int | str | None], options: SourceOptions) -> bool:
    """Judges a whole file by some of its labels, None standing for one that names no class.

    All records of a dataset need the same features. So a few odd labels are damage, and their samples are
    rejects; many mean that the numbers are measurements, and are all kept as attributes.
    """
    if options.stored_labels != "auto":
        return options.stored_labels == "classes"
    return classes.count(None) * 10 <= len(classes)
