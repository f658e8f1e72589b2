"""Records as a `generate_tfrecord.py` writes them."""

import numpy as np
import pytest

from beam_pipelines import open_dataset
from tests.beam_pipelines.tables.annotations.scenes import EXPECTED, NAMES, PHOTO, SCENES, objects_of
from tests.outputs import convert


def write(tf, path, divisor):
    def feature(kind, values):
        lists = {"bytes": tf.train.BytesList, "float": tf.train.FloatList, "int64": tf.train.Int64List}
        return tf.train.Feature(**{f"{kind}_list": lists[kind](value=values)})

    with tf.io.TFRecordWriter(str(path)) as writer:
        for number, (stem, objects) in enumerate(SCENES.items()):
            edges = np.reshape([box for _, box in objects], (-1, 4)).T / np.c_[divisor * 2]
            features = {
                "image/encoded": feature("bytes", [PHOTO]),
                "image/filename": feature("bytes", [f"{stem}.jpg".encode()]),
                "image/width": feature("int64", [40]),
                "image/height": feature("int64", [20]),
                "image/object/class/label": feature("int64", [label + 1 for label, _ in objects]),
                "image/object/class/text": feature("bytes", [NAMES[label].encode() for label, _ in objects]),
                "camera": feature("int64", [2**60 + number]),
            }
            for name, values in zip(("xmin", "ymin", "xmax", "ymax"), edges, strict=True):
                features[f"image/object/bbox/{name}"] = feature("float", values)
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


@pytest.mark.parametrize("divisor", [[40, 20], [1, 1]], ids=["fractions", "pixels"])
@pytest.mark.parametrize("has_map", [False, True])
def test_boxes_keep_their_ids_and_names_and_other_features_are_columns(tmp_path, tf, divisor, has_map):
    write(tf, tmp_path / "train.record", divisor)
    if has_map:
        items = (f"item {{\n id: {id}\n name: '{name}'\n}}\n" for id, name in enumerate([*NAMES, "rare"], 1))
        (tmp_path / "label_map.pbtxt").write_text("".join(items), encoding="utf-8")
    convert(tmp_path / "train.record", tmp_path / "out", keep_columns="camera")
    dataset = open_dataset(tmp_path / "out")
    assert objects_of(dataset) == EXPECTED
    assert dataset.object_classes == dict(enumerate([*NAMES, "rare"][: 2 + has_map], 1))
    assert dataset["b.jpg"].columns["camera"] == 2**60 + 1
