"""A teacher at work: samples in, samples with embeddings out."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import pkgutil
import queue
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from transforms.decoding import Decoding
from transforms.errors import BadImage, SetupError
from transforms.sample import Sample
from transforms.teachers.backends.base import Model
from transforms.teachers.devices import NoGpuError, choose_devices, default_threads
from transforms.teachers.failures import explained
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles, locate
from transforms.teachers.gpu_process import SharedModel
from transforms.teachers.modules import imported
from transforms.teachers.teacher import KINDS, Teacher

_CPU_BATCH, _GPU_BATCH = 16, 256
MOST_BATCH_BYTES = 256 << 20
"""Of a batch as float32. One image may be larger."""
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


class LoadedTeacher:
    """Threads may share one: they decode side by side, and take turns at the models. Raises SetupError."""

    def __init__(self, teacher: Teacher) -> None:
        files = locate(teacher)
        if teacher.sha256:
            files.checked_sha256(teacher.sha256)
        self.teacher, self.name = teacher, files.name
        self.device = "cpu"
        self.notice: str | None = None
        """Why the model does not run where the user may expect it to."""
        self.notice_is_told = False
        self.models = self._place(files, teacher.replace(threads=teacher.threads or default_threads()))
        """One on each GPU, or one on the CPU."""
        self._idle: queue.SimpleQueue[Model | SharedModel] = queue.SimpleQueue()
        for model in self.models:
            self._idle.put(model)
        self.feed: Feed = self.models[0].feed.changed_by(teacher)
        usual = _CPU_BATCH if self.device == "cpu" else _GPU_BATCH
        self.batch_size = self.feed.fixed_batch or teacher.batch_size or usual
        # A user who gives the count of images of a known size has chosen the memory as well.
        is_chosen = self.feed.fixed_batch or (teacher.batch_size and self.feed.size)
        self._most_values = math.inf if is_chosen else MOST_BATCH_BYTES // 4
        if self.feed.size:
            self.batch_size = self.images_a_batch(math.prod(self.feed.size) * self.feed.channels)
        is_patches = files.kind in ("timm", "transformers") and teacher.output == "patches"
        self._keeps_shape = bool(teacher.keep_shape or teacher.column or is_patches)

    def _place(self, files: ModelFiles, teacher: Teacher) -> Sequence[Model | SharedModel]:
        """Loads the model on the devices that the teacher asks for, or that suit it."""
        with _loading_errors(files):
            backend = pkgutil.resolve_name(KINDS[files.kind].backend)
            gpus = None if teacher.device == "cpu" else backend.find_gpus(teacher)
        if teacher.half and not backend.can_halve:
            raise SetupError(f"Only PyTorch teachers take --teacher_half, and this is {files.kind}.")
        if gpus is None and teacher.device not in ("auto", "cpu"):
            self.notice = f"The teacher is your own code, which must move itself to {teacher.device}."
        try:
            if devices := choose_devices(teacher.device, gpus) if gpus else []:
                # The files are here already, and a user's `fetch` may not pickle.
                copies = [teacher.replace(device=device, fetch=None) for device in devices]
                models = _side_by_side(partial(SharedModel, partial(_load_model, backend, files)), copies)
                self.device = devices[0]
                first = os.getpid() % len(models)  # Workers with less than a batch for each start apart.
                return models[first:] + models[:first]
        except NoGpuError as error:
            if teacher.device != "auto":
                raise SetupError(f"The teacher cannot use {teacher.device}: {error}") from None
            self.notice = f"The teacher runs on the CPU, without --teacher_device cpu to say so: {error}"
        return [_load_model(backend, files, teacher.replace(device="cpu"))]

    def images_a_batch(self, values_an_image: int) -> int:
        """How many images of that size one call of the model takes."""
        return max(1, int(min(self.batch_size, self._most_values / values_an_image)))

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
        batches = self._batches(results, decoding, announce)
        while group := list(itertools.islice(batches, len(self.models))):
            announce(None)
            outputs = _side_by_side(self.shaped_outputs, [np.stack(list(each.values())) for each in group])
            for at, output in zip(itertools.chain(*group), itertools.chain(*outputs), strict=True):
                results[at] = self._with_output(samples[at], output)
        return results

    def _with_output(self, sample: Sample, output: np.ndarray) -> Sample:
        column = self.teacher.column
        if not np.isfinite(output).all():
            return sample.replace(embedding=None).rejected(f"its {column or 'embedding'} is not finite")
        return sample.with_columns(**{column: output}) if column else sample.replace(embedding=output)

    def _batches(
        self, samples: list[Sample], decoding: Decoding, announce: Callable[[Sample], object]
    ) -> Iterator[dict[int, np.ndarray]]:
        """Images of one size by their index, decoded only as far as there is room. Rejects in place."""
        by_shape: dict[tuple[int, ...], dict[int, np.ndarray]] = defaultdict(dict)
        values = 0
        for at, sample in enumerate(samples):
            announce(sample)
            try:
                pixels = self.feed.pixels(sample, decoding)
            except BadImage as error:
                samples[at] = sample.rejected(str(error))
                continue
            if values + pixels.size > self._most_values:
                yield from by_shape.values()
                by_shape, values = defaultdict(dict), 0
            by_shape[pixels.shape][at] = pixels
            values += pixels.size
            if len(by_shape[pixels.shape]) == self.batch_size:
                values -= self.batch_size * pixels.size
                yield by_shape.pop(pixels.shape)
        yield from by_shape.values()

    def outputs(self, images: np.ndarray) -> np.ndarray:
        """A float32 row for each of at most `batch_size` NHWC uint8 images."""
        return self.shaped_outputs(images).reshape(len(images), -1)

    def shaped_outputs(self, images: np.ndarray) -> np.ndarray:
        """The same in the shape in which they are stored."""
        with np.errstate(all="ignore"):
            rows = self._run(images)
            if self.teacher.flip and rows.ndim > 2:
                raise SetupError("--teacher_flip would mix the left and right of an output that has a shape.")
            if self.teacher.flip:
                rows = (rows + self._run(np.ascontiguousarray(images[:, :, ::-1]))) / 2
            if self.teacher.l2:
                # The squares of large float32 values would overflow, and leave a row of zeros.
                squares = np.square(rows, dtype=np.float64)
                rows = rows / np.sqrt(squares.sum(axis=tuple(range(1, rows.ndim)), keepdims=True))
            return rows.astype(np.float32, copy=False)

    def _run(self, images: np.ndarray) -> np.ndarray:
        count, height, width, _ = images.shape
        if spare := (self.feed.fixed_batch or count) - count:
            images = np.concatenate([images, images[:1].repeat(spare, axis=0)])
        failure = f"The teacher {self.name} fails on {width}x{height} images in a batch of {len(images)}"
        remedy = _INPUT_REMEDY + ("" if self.device == "cpu" else " Or try --teacher_device cpu.")
        feed, model = self.feed.settled((width, height)), self._idle.get()
        try:
            with explained(failure, remedy):
                # Copied while it is our turn, since a model may reuse its buffer.
                output = np.array(model.run(images, feed), np.float32)
        finally:
            self._idle.put(model)
        if output.shape[:1] != images.shape[:1] or not output.size:
            raise SetupError(
                f"The teacher {self.name} gives the shape {output.shape} for {len(images)} images, "
                "instead of a row for each. Choose another --teacher_output."
            )
        is_shaped = self._keeps_shape and np.squeeze(output[0]).ndim > 1
        return output[:count] if is_shaped else output[:count].reshape(count, -1)


def _side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """With a thread for each item, if there are several."""
    if len(items) == 1:
        return [function(items[0])]
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def _load_model(
    backend: Callable[[ModelFiles, Teacher], Model], files: ModelFiles, teacher: Teacher
) -> Model:
    with _loading_errors(files):
        if files.imports:
            imported(files.imports)
        model = backend(files, teacher)
        model.read_scaling(teacher)
        return model


@contextlib.contextmanager
def _loading_errors(files: ModelFiles) -> Iterator[None]:
    with explained(f"The teacher {files.name} cannot be loaded as {files.kind}"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Frameworks announce their deprecations once in every worker.
        yield
