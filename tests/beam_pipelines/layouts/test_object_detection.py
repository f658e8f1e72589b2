"""The layout of detection and segmentation, as TensorFlow's models read it."""

import importlib.util
import sys
import types

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from beam_pipelines import open_dataset
from beam_pipelines.format.column import ObjectNames
from tests.beam_pipelines.layouts.datasets import TRAIN, Annotated, columns_of, object_mask, pixels, write

LABEL_MAP = """
name: "map.proto"
message_type { name: "Point"
  field { name: "id" number: 1 type: TYPE_INT32 } field { name: "label" number: 2 type: TYPE_STRING } }
message_type { name: "Item"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "id" number: 2 type: TYPE_INT32 }
  field { name: "keypoints" number: 4 type_name: "Point" label: LABEL_REPEATED } }
message_type { name: "Map" field { name: "item" number: 1 type_name: "Item" label: LABEL_REPEATED } }
"""


def label_map(folder):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(LABEL_MAP, descriptor_pb2.FileDescriptorProto()))
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Map"))()
    return text_format.Parse((folder / "label_map.pbtxt").read_text(encoding="utf-8"), message).item


def third_example(tf, dataset):
    payload = list(tf.data.TFRecordDataset(dataset.files).as_numpy_iterator())[2]
    features = tf.train.Example.FromString(payload).features.feature
    return {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}


@pytest.mark.frameworks
def test_model_gardens_decoder_reads_boxes_classes_and_masks(tf, tmp_path, monkeypatch):
    # The package's own start imports every model, and so many libraries that the decoder does not need.
    vision = types.ModuleType("official.vision")
    vision.__path__ = [f"{importlib.util.find_spec('official').submodule_search_locations[0]}/vision"]
    monkeypatch.setitem(sys.modules, "official.vision", vision)
    from official.vision.dataloaders.tf_example_decoder import TfExampleDecoder

    dataset = open_dataset(
        write(source := Annotated(format="PNG"), tmp_path, "object_detection", num_shards=5)
    )
    decoder = TfExampleDecoder(include_mask=True)
    found = list(tf.data.TFRecordDataset(dataset.files).map(decoder.decode).as_numpy_iterator())
    assert len({int(one["source_id"]) for one in found}) == 12
    for one, number in zip(found, TRAIN, strict=True):
        count = number % 3
        np.testing.assert_array_equal(one["image"], pixels(source.image(number)))
        assert (
            one["groundtruth_boxes"].tolist() == [[2 / 16, 0, 1, 4 / 16], [0, 1.5 / 16, 0.5, 5 / 16]][:count]
        )
        assert one["groundtruth_classes"].tolist() == [3, 1][:count]
        assert one["groundtruth_is_crowd"].tolist() == [False, True][:count]
        assert one["groundtruth_area"].tolist() == [56, 28][:count]
        assert one["groundtruth_instance_masks"].tolist() == [object_mask(n).tolist() for n in range(count)]


def test_it_has_keypoints_names_a_semantic_mask_and_columns_in_an_image_that_is_not_square(tf, tmp_path):
    dataset = open_dataset(write(Annotated(), tmp_path, "object_detection", ops="resize(64, 16)"))
    assert (dataset[2].width, dataset[2].height) == (64, 16)
    found = third_example(tf, dataset)
    expected = {
        "image/filename": [b"k2"],
        "image/object/bbox/xmax": [4 / 16, 5 / 16],
        "image/object/bbox/ymax": [1, 0.5],
        "image/object/class/text": ["é".encode(), b'a "cat"\n'],
        "image/object/keypoint/x": [2 / 16, 0, 4 / 16, 3 / 16],
        "image/object/keypoint/y": [4 / 16, 0, 8 / 16, 1 / 16],
        "image/object/keypoint/visibility": [2, 0, 1, 2],
        "image/object/keypoint/num": [1, 2],
        "image/object/keypoint/text": [b"left", b"right"] * 2,
        "id": [columns_of(2)["id"]],
        "text": ["é2".encode()],
    }
    assert {name: found[name] for name in expected} == expected
    mask = tf.io.decode_png(found["image/segmentation/class/encoded"][0]).numpy()
    np.testing.assert_array_equal(mask, np.full((16, 64, 1), 2))
    items = label_map(tmp_path)
    assert {item.id: item.name for item in items} == {1: 'a "cat"\n', 3: "é"}
    assert [(point.id, point.label) for point in items[0].keypoints] == [(0, "left"), (1, "right")]
    assert any("class id plus 1" in notice for notice in dataset.manifest.notices)


def test_ids_that_start_at_one_stay(tf, tmp_path):
    class Coco(Annotated):
        object_names = ObjectNames({1: "person", 3: "car"}, ("left", "right"), (1, 0))

        def read(self, partition, entries):
            for sample in super().read(partition, entries):
                yield sample.with_columns(**{"objects/label": sample.columns["objects/label"] + 1})

    dataset = open_dataset(write(Coco(), tmp_path, "object_detection"))
    assert third_example(tf, dataset)["image/object/class/label"] == [3, 1]
    assert {item.id: item.name for item in label_map(tmp_path)} == {1: "person", 3: "car"}
    assert not any("background" in notice for notice in dataset.manifest.notices)
