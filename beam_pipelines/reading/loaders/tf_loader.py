"""Batches for TensorFlow and Keras."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.reading.loaders.loader import MIXED_FIELDS, Loader
from beam_pipelines.reading.loaders.tf_images import decode_batch, image_spec
from beam_pipelines.reading.loaders.tf_records import (
    COUNTS,
    Features,
    as_written,
    general_batches,
    native_batches,
    parse,
    reads_natively,
)


def tf_batches(loader: Loader) -> tf.data.Dataset:
    """Ready batches; each pass is the next epoch."""
    settings = loader.settings
    if settings.transform:
        raise UsageError("transform is for PyTorch and NumPy. tf_dataset takes ops and map_image.")
    is_native = reads_natively(loader)
    spec = image_spec(loader) if "image" in loader.fields else None
    sizes = set(loader.schedule.sizes)
    is_even = len(sizes) == 1 and (loader.one_size or settings.remainder != "keep")
    rows = sizes.pop() * settings.views if is_even else None

    @as_written
    def make_batch(epoch: tf.Tensor, step: tf.Tensor, stored: Any) -> Any:
        batch = parse(loader, stored) if is_native else dict(stored)
        if spec is not None:
            batch["image"] = _normalized(decode_batch(loader, spec, batch), loader)
        if "label" in batch:
            batch |= loader.label_fields(batch["label"], tf.one_hot)
        if settings.mixup:
            batch |= _mixed(batch, loader, epoch, step)
        for name in dict.fromkeys(loader.fields):
            members = 1 if name == "same" else loader.members
            batch[name] = tf.nest.map_structure(functools.partial(_in_rows, rows, members), batch[name])
            if settings.lists and name in loader.columns.fields:
                columns = loader.columns.shaped(name, lambda column: column)
                batch[name] = tf.nest.map_structure(functools.partial(_ragged, batch), columns, batch[name])
        return loader.arrange(batch)

    stored = native_batches(loader) if is_native else general_batches(loader)
    return (
        stored.map(make_batch, tf.data.AUTOTUNE, deterministic=True)
        .apply(tf.data.experimental.assert_cardinality(len(loader) - settings.step))
        .prefetch(tf.data.AUTOTUNE)
        .with_options(_options(loader))
    )


def tf_mapped(map_image: Callable[[Any], Any], pixels: np.ndarray) -> np.ndarray:
    return np.asarray(map_image(tf.constant(pixels)))


def _options(loader: Loader) -> tf.data.Options:
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    # A distribution strategy must not share out again what is already one rank's, and it cannot go by files.
    is_shared = loader.settings.world_size > 1
    options.experimental_distribute.auto_shard_policy = policies.OFF if is_shared else policies.DATA
    return options


def _normalized(images: tf.Tensor, loader: Loader) -> tf.Tensor:
    normalizer = loader.normalizer
    if normalizer.is_lab or normalizer.whitening:
        return tf.ensure_shape(
            tf.numpy_function(normalizer, [images], tf.float32, stateful=False), images.shape
        )
    if loader.settings.normalize is None:
        return images
    images = tf.cast(images, tf.float32)
    if normalizer.shift_and_scale is None:
        return tf.image.per_image_standardization(images)
    mean, std = normalizer.shift_and_scale
    if len(set(mean)) == len(set(std)) == 1:
        return (images - mean[0] if mean[0] else images) * (1 / std[0])
    # Broadcasting along an axis as short as the channels' is several times slower than along a whole row.
    width = images.shape[2] or tf.shape(images)[2]
    lines = tf.reshape(images, [-1, width * loader.channels])
    lines = (lines - tf.tile(mean, [width])) * tf.tile(1 / std, [width])
    return tf.ensure_shape(tf.reshape(lines, tf.shape(images)), images.shape)


def _mixed(batch: Features, loader: Loader, epoch: tf.Tensor, step: tf.Tensor) -> Features:
    size = tf.shape(tf.nest.flatten(batch[loader.fields[0]])[0])[0]
    weights, partners = tf.numpy_function(loader.draw_mixup, [epoch, step, size], [tf.float32, tf.int64])
    mixed = {}
    for name in batch.keys() & MIXED_FIELDS:
        values = tf.cast(batch[name], tf.float32)
        others = tf.gather(values, tf.ensure_shape(partners, [None]))
        mixed[name] = others + (values - others) * tf.reshape(weights, [-1] + [1] * (values.shape.rank - 1))
    return mixed


def _in_rows(rows: int | None, members: int, values: tf.Tensor) -> tf.Tensor:
    """Where all batches are equally large, their size is in the static shape, which compilers need."""
    if members == 1:
        return tf.ensure_shape(values, [rows, *values.shape[1:]])
    shape = tf.concat([[tf.shape(values)[0] // members, members], tf.shape(values)[1:]], 0)
    return tf.ensure_shape(tf.reshape(values, shape), [rows, members, *values.shape[1:]])


def _ragged(batch: Features, column: Column, padded: tf.Tensor) -> Any:
    return tf.RaggedTensor.from_tensor(padded, batch[COUNTS][column.name]) if column.shape else padded
