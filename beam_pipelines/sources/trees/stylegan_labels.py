"""The `dataset.json` that labels the images of a StyleGAN folder or zip."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.sources.trees.folder_rules import names_an_image

DATASET_JSON = "dataset.json"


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
