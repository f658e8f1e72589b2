"""The usual detection script: one process, Pillow for the size, and TensorFlow. Arguments: INPUT OUTPUT"""

from __future__ import annotations

import io
import json
import os
import random
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from PIL import Image


def floats(values: Iterable[float]) -> Any:
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def integers(values: Iterable[int]) -> Any:
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def texts(values: Iterable[bytes]) -> Any:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))


def example(folder: str, name: str, notes: list[dict[str, Any]], classes: dict[int, bytes]) -> bytes:
    with tf.io.gfile.GFile(f"{folder}/{name}", "rb") as file:
        data = file.read()
    width, height = Image.open(io.BytesIO(data)).size
    boxes = [note["bbox"] for note in notes]
    features = {
        "encoded": texts([data]),
        "filename": texts([name.encode()]),
        "source_id": texts([name.encode()]),
        "format": texts([b"jpeg"]),
        "width": integers([width]),
        "height": integers([height]),
        "object/bbox/xmin": floats(x / width for x, _, _, _ in boxes),
        "object/bbox/ymin": floats(y / height for _, y, _, _ in boxes),
        "object/bbox/xmax": floats((x + across) / width for x, _, across, _ in boxes),
        "object/bbox/ymax": floats((y + down) / height for _, y, _, down in boxes),
        "object/class/label": integers(note["category_id"] for note in notes),
        "object/class/text": texts(classes[note["category_id"]] for note in notes),
        "object/is_crowd": integers(note["iscrowd"] for note in notes),
        "object/area": floats(note["area"] for note in notes),
    }
    named = {f"image/{name}": feature for name, feature in features.items()}
    return bytes(tf.train.Example(features=tf.train.Features(feature=named)).SerializeToString())


def main(input: str, output: str) -> None:
    with open(f"{input}/annotations.json") as file:
        coco = json.load(file)
    classes, notes = {each["id"]: each["name"].encode() for each in coco["categories"]}, defaultdict(list)
    for note in coco["annotations"]:
        notes[note["image_id"]].append(note)
    random.Random(0).shuffle(coco["images"])
    os.makedirs(output)
    with tf.io.TFRecordWriter(f"{output}/train.tfrecord") as writer:
        for image in coco["images"]:
            writer.write(example(f"{input}/images", image["file_name"], notes[image["id"]], classes))


if __name__ == "__main__":
    main(*sys.argv[1:])
