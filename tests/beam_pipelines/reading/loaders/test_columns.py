"""Columns and annotations in a batch."""

import numpy as np
import pytest

from beam_pipelines import UsageError
from beam_pipelines.layouts import LAYOUTS
from tests.beam_pipelines.reading.loaders.data import Scenes, Tabled, annotated_dataset

NUMBERS = np.arange(1, 6)


@pytest.fixture(scope="module")
def tabled(tmp_path_factory):
    return annotated_dataset(tmp_path_factory.mktemp("tabled"), Tabled(), order="source")


def test_each_kind_of_column_and_its_blank(framework, tabled):
    names = "id", "score", "column/height", "column/range", "note", "text", "grid", "count/id"
    found = dict(zip(names, framework.whole(tabled, fields=names), strict=True))
    assert found["id"].tolist() == [-1, *(2**60 + NUMBERS)] and found["score"].dtype == np.float32
    np.testing.assert_array_equal(found["score"], [np.nan, *NUMBERS / 4])
    np.testing.assert_array_equal(found["column/height"], [np.nan, *NUMBERS + 0.5])
    np.testing.assert_array_equal(found["grid"], [np.full((2, 3), n) for n in (np.nan, *NUMBERS)])
    assert found["column/range"].tolist() == [-1, *NUMBERS] and found["count/id"].tolist() == [0] + [1] * 5
    assert found["note"].tolist() == ["", *(f"né {n}" for n in NUMBERS)]
    assert found["text"].tolist() == ["", *(f"a {n}" for n in NUMBERS)]
    blobs = next(iter(framework.loader(tabled, fields="blob", shuffle=False, batch_size=3)))
    assert list(blobs.numpy() if framework.name == "tf" else blobs) == [b"", b"x\0", b"xx\0"]


def test_lists_are_padded_and_never_cut(framework, tabled):
    settings = {"fields": ("ids", "tags", "count/ids"), "shuffle": False, "batch_size": 3}
    ids, tags, counts = framework.batches(tabled, **settings)[0]
    assert ids.tolist() == [[-1, -1], [0, -1], [0, 1]] and counts.tolist() == [0, 1, 2]
    assert tags.tolist() == [["", ""], ["a", ""], ["a", "b"]]
    assert [batch[0].shape for batch in framework.batches(tabled, pad_to=7, **settings)] == [(3, 7)] * 2
    with pytest.raises(Exception, match="5 has 5 of ids. Raise pad_to=4"):
        framework.batches(tabled, pad_to=4, **settings)
    rows = next(iter(framework.loader(tabled, lists=True, **settings)))[0]
    assert [np.asarray(row).tolist() for row in rows] == [[], [0], [0, 1]]


@pytest.mark.parametrize("layout", sorted(set(LAYOUTS) - {"distill", "object_detection"}))
def test_columns_come_from_every_layout_that_needs_no_more(tmp_path, layout):
    dataset = annotated_dataset(tmp_path, Tabled(), layout=layout, order="source")
    ((ids, tags),) = dataset.numpy_dataset(fields=("id", "tags"), shuffle=False, lists=True)
    assert ids.tolist() == [-1, *(2**60 + NUMBERS)] and tags == [list("abcde"[:n]) for n in range(6)]


def test_objects_are_padded_as_keras_wants_them(framework, scenes):
    images, objects, masks = framework.whole(scenes)
    (red, green), none = Scenes.BOXES.tolist(), [-1] * 4
    assert objects["boxes"].tolist() == [[none, none], [red, none], [red, green]] * 2
    assert objects["labels"].tolist() == [[-1, -1], [0, -1], [0, 1]] * 2
    assert objects["keypoints"][1].tolist() == [[[10, 17, 2], [22, 17, 2]], [[0, 0, 0]] * 2]
    np.testing.assert_array_equal(objects["masks"], np.moveaxis(images[..., :2] // 255, -1, 1))
    np.testing.assert_array_equal(masks, images // 255 @ [1, 2, 0])
    assert (objects["masks"].dtype, masks.dtype) == (np.uint8, np.int64)


def test_lists_of_objects_with_a_class_0_need_a_label_shift(framework, scenes):
    for fields in ("objects", "objects/label"):
        with pytest.raises(UsageError, match="'red' has the label 0"):
            framework.loader(scenes, fields=fields, lists=True)
    for shift in (0, 1):
        rows = next(
            iter(
                framework.loader(scenes, fields="objects/label", lists=True, label_shift=shift, shuffle=False)
            )
        )
        assert np.asarray(rows[2]).tolist() == [shift, shift + 1]
    assert len(framework.loader(scenes, fields=("image", "mask"), lists=True)) == 1


def test_keras_takes_the_boxes_and_trains_on_the_masks(tf, scenes):
    import keras

    fields = "image", "objects"
    images, objects = next(iter(scenes.tf_dataset(fields=fields, shuffle=False, batch_size=3, pad_to=4)))
    boxes = {name: objects[name] for name in ("boxes", "labels")}
    doubled = keras.layers.Resizing(96, 128, bounding_box_format="xyxy")(
        {"images": images, "bounding_boxes": boxes}
    )
    np.testing.assert_allclose(doubled["bounding_boxes"]["boxes"][2, :2], Scenes.BOXES * 2)
    ragged = next(iter(scenes.tf_dataset(fields="objects", shuffle=False, lists=True, label_shift=0)))
    assert ragged["labels"].to_list() == [[], [0], [0, 1]] * 2

    batches = scenes.tf_dataset(fields=("image", "mask"), normalize="unit", ops="flip")
    model = keras.Sequential([keras.Input(batches.element_spec[0].shape[1:]), keras.layers.Conv2D(3, 1)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
    model.compile(keras.optimizers.SGD(2.0), loss)
    first, second = model.fit(batches, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert second < first


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["maskrcnn_resnet50_fpn", "keypointrcnn_resnet50_fpn"])
def test_a_torchvision_detector_takes_a_training_step(tmp_path, name):
    import torch
    import torchvision

    dataset = annotated_dataset(tmp_path, Scenes(widths=(64, 80)), order="source")
    settings = {"fields": ("image", "objects"), "lists": True, "normalize": "unit", "shuffle": False}
    batches = dataset.torch_dataset(batch_size=3, ops="flip", label_shift=1, **settings)
    images, targets = next(iter(torch.utils.data.DataLoader(batches)))
    assert [image.shape[2] for image in images] == [64, 80, 64]
    assert [target["labels"].tolist() for target in targets] == [[], [1], [1, 2]]

    torch.manual_seed(0)
    small = {"min_size": 48, "max_size": 80, "box_batch_size_per_image": 8, "num_classes": 3}
    points = {"num_keypoints": 2} if "keypoint" in name else {}
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **small, **points)
    losses = model(images, targets)
    sum(losses.values()).backward()
    before = model.roi_heads.box_predictor.cls_score.weight.clone()
    torch.optim.SGD(model.parameters(), 0.01).step()
    assert len(losses) == 5 and all(0 < loss < torch.inf for loss in losses.values())
    assert not before.equal(model.roi_heads.box_predictor.cls_score.weight)


@pytest.mark.frameworks
def test_a_torchvision_segmenter_takes_the_masks(scenes):
    import torch
    import torchvision

    batches = scenes.torch_dataset(fields=("image", "mask"), ops="letterbox(64)", normalize="imagenet")
    images, masks = next(iter(batches))
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    loss = torch.nn.functional.cross_entropy(model(images)["out"], masks, ignore_index=255)
    loss.backward()
    assert masks.unique().tolist() == [0, 1, 2, 255] and 0 < loss < 10


@pytest.mark.parametrize("keyword", [{"map_image": abs}, {"transform": abs}, {"mixup": 0.4}], ids=str)
def test_what_annotations_cannot_follow_is_refused(scenes, keyword):
    with pytest.raises(UsageError, match="cannot follow"):
        scenes.numpy_dataset(**keyword)
