"""The usual `tf.data` script: a parallel map, with TensorFlow's Lanczos, and `TFRecordWriter`."""

from __future__ import annotations

import os
from typing import Any

import tensorflow as tf

from benchmarks.baselines import pool


def main() -> None:
    flags = pool.parse_flags()
    keys, labels = zip(*pool.shuffled_photos(flags.input), strict=True)

    def resize(key: Any, label: Any) -> tuple[Any, Any, Any]:
        image = tf.io.decode_jpeg(tf.io.read_file(f"{flags.input}/" + key), channels=3)
        side = tf.reduce_min(tf.shape(image)[:2])
        image = tf.image.resize_with_crop_or_pad(image, side, side)
        image = tf.image.resize(image, (flags.size, flags.size), "lanczos3", antialias=True)
        return tf.io.encode_jpeg(tf.saturate_cast(image + 0.5, tf.uint8), quality=pool.QUALITY), key, label

    photos = tf.data.Dataset.from_tensor_slices((list(keys), list(labels))).map(resize, tf.data.AUTOTUNE)
    os.makedirs(flags.output)
    for number, shard in enumerate(photos.batch(pool.IMAGES_PER_SHARD).prefetch(1).as_numpy_iterator()):
        with tf.io.TFRecordWriter(f"{flags.output}/train-{number:05}.tfrecord") as writer:
            for image, key, label in zip(*shard, strict=True):
                writer.write(pool.example(image=image, key=key, label=int(label)))


if __name__ == "__main__":
    main()
