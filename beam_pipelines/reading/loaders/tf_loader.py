"""Batches for TensorFlow and Keras."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from beam_pipelines.reading.loaders.loader import MIXED_FIELDS, Loader
from beam_pipelines.reading.loaders.tf_images import decode_batch, image_spec
from beam_pipelines.reading.loaders.tf_records import (
    Features,
    as_written,
    general_batches,
    native_batches,
    parse,
    reads_natively,
)


def tf_batches(loader: Loader) -> tf.data.Dataset:
    """Ready batches; each pass is the next epoch."""
    is_native = reads_natively(loader)
    spec = image_spec(loader) if "image" in loader.fields else None
    sizes = set(loader.schedule.sizes)
    rows = sizes.pop() if len(sizes) == 1 else None

    @as_written
    def make_batch(epoch: tf.Tensor, step: tf.Tensor, stored: Any) -> Any:
        batch = parse(loader, stored) if is_native else dict(stored)
        if spec is not None:
            batch["image"] = _normalized(decode_batch(loader, spec, batch), loader)
        if "label" in batch:
            batch |= loader.label_fields(batch["label"], tf.one_hot)
        if loader.settings.mixup:
            batch |= _mixed(batch, loader, epoch, step)
        members = {name: 1 if name == "same" else loader.members for name in loader.fields}
        return loader.arrange({name: _in_rows(batch[name], rows, members[name]) for name in members})

    stored = native_batches(loader) if is_native else general_batches(loader)
    return (
        stored.map(make_batch, tf.data.AUTOTUNE, deterministic=True)
        .apply(tf.data.experimental.assert_cardinality(len(loader)))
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
    if loader.settings.normalize is None:
        return images
    images = tf.cast(images, tf.float32)
    if loader.shift_and_scale is None:
        return tf.image.per_image_standardization(images)
    mean, std = loader.shift_and_scale
    if len(set(mean)) == len(set(std)) == 1:
        return (images - mean[0] if mean[0] else images) * (1 / std[0])
    # Broadcasting along an axis as short as the channels' is several times slower than along a whole row.
    width = images.shape[2]
    lines = tf.reshape(images, [-1, width * loader.channels])
    lines = (lines - tf.tile(mean, [width])) * tf.tile(1 / std, [width])
    return tf.reshape(lines, [-1, *images.shape[1:]])


def _mixed(batch: Features, loader: Loader, epoch: tf.Tensor, step: tf.Tensor) -> Features:
    size = tf.shape(batch[loader.fields[0]])[0]
    weights, partners = tf.numpy_function(loader.draw_mixup, [epoch, step, size], [tf.float32, tf.int64])
    mixed = {}
    for name in batch.keys() & MIXED_FIELDS:
        values = tf.cast(batch[name], tf.float32)
        others = tf.gather(values, tf.ensure_shape(partners, [None]))
        mixed[name] = others + (values - others) * tf.reshape(weights, [-1] + [1] * (values.shape.rank - 1))
    return mixed


def _in_rows(values: tf.Tensor, rows: int | None, members: int) -> tf.Tensor:
    """Where all batches are equally large, their size is in the static shape, which compilers need."""
    return tf.reshape(values, [rows or -1, *([members] if members > 1 else []), *values.shape[1:]])
