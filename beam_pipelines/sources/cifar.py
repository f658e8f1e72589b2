"""CIFAR-10 and CIFAR-100, in the Python or the binary edition, unpacked or as downloaded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Source
from beam_pipelines.sources.labels import as_text
from beam_pipelines.sources.pickled_arrays import Blob, LoadedSource, load_arrays, unpickle_arrays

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
    if not options.label_dataset and "fine_labels" in load_arrays(blob, parse):
        options = dataclasses.replace(options, label_dataset="fine_labels")
    source = LoadedSource(blob, parse, options)
    labels = source.stacks[0].labels
    if labels is None or not source.stacks[0].has_classes:
        return source
    names = f"{labels.name.removesuffix('s')}_names"
    if is_binary:
        if meta := beside("batches.meta.txt" if labels.name == "labels" else f"{names}.txt"):
            source.class_names = as_text(meta.read()).split()
    elif meta := beside("batches.meta" if labels.name == "labels" else "meta"):
        source.class_names = [
            as_text(name) for name in unpickle_arrays(meta).get(names, np.empty(0)).tolist()
        ]
    if meta and meta.path != blob.path:
        source.files = [blob.path, meta.path]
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
