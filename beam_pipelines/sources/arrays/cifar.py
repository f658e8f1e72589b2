"""CIFAR-10 and CIFAR-100, in the Python or the binary edition, unpacked or as downloaded."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import stored_text
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.arrays.pickled import Blob, LoadedSource, unpickle_arrays
from beam_pipelines.sources.base import Source

_IMAGE_BYTES = 3 * 32 * 32


def open_cifar(path: str, options: SourceOptions) -> Source:
    """One batch. Its class names come from the file of metadata beside it."""

    def beside(name: str) -> Blob | None:
        other = storage.join(storage.parent(path), name)
        return Blob(other) if storage.exists(other) else None

    return open_batch(Blob(path), beside, options)


def open_batch(blob: Blob, beside: Callable[[str], Blob | None], options: SourceOptions) -> Source:
    is_binary = str(blob).endswith(".bin")
    parse = _parse_binary if is_binary else _parse_pickle
    source = LoadedSource(blob, parse, options)
    titles = [
        title for title in ("labels", "fine_labels", "coarse_labels") if title in source.stacks[0].fields
    ]
    classes = {title: list[str]() for title in titles}
    source.declared, source.column_classes = {"label": titles[:1]}, classes
    for title in titles:
        names, is_ten = f"{title.removesuffix('s')}_names", title == "labels"
        if is_binary and (meta := beside("batches.meta.txt" if is_ten else f"{names}.txt")):
            classes[title] = stored_text(meta.read()).split()
        elif not is_binary and (meta := beside("batches.meta" if is_ten else "meta")):
            classes[title] = list(map(stored_text, unpickle_arrays(meta).get(names, np.empty(0)).tolist()))
        source.files = list(dict.fromkeys([*source.files, *([meta.path] if meta else [])]))
    return source


def _parse_pickle(blob: Blob) -> dict[str, np.ndarray]:
    arrays = unpickle_arrays(blob)
    if "data" in arrays and arrays["data"].shape[1:] == (_IMAGE_BYTES,):
        arrays["data"] = arrays["data"].reshape(-1, 3, 32, 32)
    return arrays


def _parse_binary(blob: Blob) -> dict[str, np.ndarray]:
    data = np.frombuffer(blob.read(), np.uint8)
    is_ten = "batch" in storage.basename(str(blob))
    labels = ["labels"] if is_ten else ["coarse_labels", "fine_labels"]
    record = len(labels) + _IMAGE_BYTES
    if len(data) % record:
        raise UsageError(
            f"{blob} is not a whole number of CIFAR-{10 if is_ten else 100} records of {record} bytes. "
            "Copy it again, under its own name."
        )
    records = data.reshape(-1, record)
    images = records[:, len(labels) :].reshape(-1, 3, 32, 32)
    return {"data": images, **{name: records[:, column] for column, name in enumerate(labels)}}
