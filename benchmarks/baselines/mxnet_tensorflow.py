"""The usual script for faces: MXNet reads in shuffled order, and TensorFlow writes. Arguments: REC OUTPUT"""

from __future__ import annotations

import os
import random
import sys

import numpy as np
import tensorflow as tf

FACES_PER_SHARD = 50_000


def main(rec: str, output: str) -> None:
    np.bool = bool  # type: ignore[assignment, misc]  # MXNet 1.9.1 imports on NumPy 1.26 only with this.
    from mxnet import recordio

    records = recordio.MXIndexedRecordIO(rec.removesuffix(".rec") + ".idx", rec, "r")
    keys = list(records.keys)
    random.Random(0).shuffle(keys)
    os.makedirs(output)
    for start in range(0, len(keys), FACES_PER_SHARD):
        with tf.io.TFRecordWriter(f"{output}/train-{start // FACES_PER_SHARD:05}.tfrecord") as writer:
            for key in keys[start : start + FACES_PER_SHARD]:
                header, image = recordio.unpack(records.read_idx(key))
                features = {
                    "image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[image])),
                    "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[int(header.label)])),
                }
                example = tf.train.Example(features=tf.train.Features(feature=features))
                writer.write(example.SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
