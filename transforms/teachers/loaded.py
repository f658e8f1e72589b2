"""A teacher at work: samples in, samples with embeddings out."""

from __future__ import annotations

import importlib
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from transforms.decoding import Decoding
from transforms.errors import BadImage, SetupError
from transforms.sample import Sample
from transforms.teachers.backends.base import Model
from transforms.teachers.failures import explained
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles, find_model
from transforms.teachers.hardware import default_threads
from transforms.teachers.kinds import KINDS, require
from transforms.teachers.teacher import Teacher

_CPU_BATCH, _GPU_BATCH = 16, 256
_INPUT_REMEDY = "Check --teacher_size, --teacher_layout, --teacher_channels and --teacher_batch_size."

_loading = threading.Lock()
_in_use: weakref.WeakValueDictionary[object, LoadedTeacher] = weakref.WeakValueDictionary()
_latest: list[LoadedTeacher] = []


def load(teacher: Teacher) -> LoadedTeacher:
    """Loads once for all threads of a process. The latest teacher stays loaded between its uses."""
    with _loading:
        loaded = _in_use.get(teacher.instance_key())
        if loaded is None:
            _latest.clear()
            loaded = _in_use[teacher.instance_key()] = LoadedTeacher(teacher)
        _latest[:] = [loaded]
        return loaded


def locate(teacher: Teacher) -> ModelFiles:
    """The teacher's kind and files; an object has none. Raises SetupError if its framework is missing."""
    model = teacher.model
    if isinstance(model, str):
        files = find_model(model, teacher.kind, teacher.fetch)
    else:
        kind = "handler" if hasattr(model, "run_inference") else "function"
        files = ModelFiles(kind, "", getattr(model, "__name__", type(model).__name__), ())
    require(*KINDS[files.kind][1:])
    return files


class LoadedTeacher:
    """Threads may share one: they decode side by side, and take turns at the model. Raises SetupError."""

    def __init__(self, teacher: Teacher) -> None:
        files = locate(teacher)
        if teacher.sha256:
            files.checked_sha256(teacher.sha256)
        self.teacher, self.name = teacher, files.name
        self.model = _load_model(files, teacher.replace(threads=teacher.threads or default_threads()))
        self.feed: Feed = self.model.feed.changed_by(teacher)
        usual = _CPU_BATCH if self.model.gpu is None else _GPU_BATCH
        self.batch_size = self.feed.fixed_batch or teacher.batch_size or usual
        self._turn = threading.Lock()

    def embed(
        self,
        samples: Sequence[Sample],
        decoding: Decoding,
        announce: Callable[[Sample | None], object] = lambda sample: None,
    ) -> list[Sample]:
        """The samples in order, each with a finite float32 embedding or as a reject.

        `announce` is given each sample before it is decoded, and None before the model runs.
        """
        results = list(samples)
        by_shape: dict[tuple[int, ...], dict[int, np.ndarray]] = defaultdict(dict)
        for at, sample in enumerate(samples):
            announce(sample)
            try:
                pixels = self.feed.pixels(sample, decoding)
                by_shape[pixels.shape][at] = pixels
            except BadImage as error:
                results[at] = sample.rejected(str(error))
        announce(None)
        for images in by_shape.values():
            outputs = self.outputs(np.stack(list(images.values())))
            for at, output, finite in zip(images, outputs, np.isfinite(outputs).all(axis=1), strict=True):
                sample = samples[at].replace(embedding=output if finite else None)
                results[at] = sample if finite else sample.rejected("its embedding is not finite")
        return results

    def outputs(self, images: np.ndarray) -> np.ndarray:
        """A float32 row for each of at most `batch_size` NHWC uint8 images."""
        with np.errstate(all="ignore"):
            rows = self._run(images)
            if self.teacher.flip:
                rows = (rows + self._run(np.ascontiguousarray(images[:, :, ::-1]))) / 2
            if self.teacher.l2:
                # The squares of large float32 values would overflow, and leave a row of zeros.
                rows = rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
            return rows.astype(np.float32, copy=False)

    def _run(self, images: np.ndarray) -> np.ndarray:
        count, height, width, _ = images.shape
        if spare := (self.feed.fixed_batch or count) - count:
            images = np.concatenate([images, images[:1].repeat(spare, axis=0)])
        failure = f"The teacher {self.name} fails on {width}x{height} images in a batch of {len(images)}"
        with self._turn, explained(failure, _INPUT_REMEDY):
            # Copied while it is our turn, since a model may reuse its buffer.
            output = np.array(self.model.run(images, self.feed), np.float32)
        if output.shape[:1] != images.shape[:1] or not output.size:
            raise SetupError(
                f"The teacher {self.name} gives the shape {output.shape} for {len(images)} images, "
                "instead of a row for each. Choose another --teacher_output."
            )
        return output[:count].reshape(count, -1)


def _load_model(files: ModelFiles, teacher: Teacher) -> Model:
    module, _, name = KINDS[files.kind].backend.partition(".")
    with explained(f"The teacher {files.name} cannot be loaded as {files.kind}"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Frameworks announce their deprecations once in every worker.
        backend = getattr(importlib.import_module(f"transforms.teachers.backends.{module}"), name)
        if teacher.half and not backend.can_halve:
            raise SetupError(f"Only PyTorch and timm teachers take --teacher_half, and this is {files.kind}.")
        return backend(files, teacher)
