"""Real COCO, VOC and Roboflow files."""

import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from beam_pipelines import cli, open_dataset
from tests.outputs import convert


def counts(folder, manifest):
    """The images and objects of each split."""
    datasets = {split: open_dataset(folder, split) for split in manifest.splits}
    return {
        split: (len(dataset), sum(len(record.columns["objects/box"]) for record in dataset))
        for split, dataset in datasets.items()
    }


def coco_file(corpus, kind):
    [path] = (corpus / "coco").rglob(f"{kind}*.json")
    return path


def test_coco_has_three_kinds_of_annotations(corpus, tmp_path):
    manifest = convert(corpus / "coco", tmp_path / "boxes")
    assert list(counts(tmp_path / "boxes", manifest).values()) == [(10, 67)]
    assert sum(record.columns["objects/crowd"].sum() for record in open_dataset(tmp_path / "boxes")) == 1
    assert len(manifest.unused) == 3 and ("outline", 67) in [(u.kind, u.count) for u in manifest.unused]
    files = [coco_file(corpus, kind) for kind in ("person_keypoints", "captions")]
    manifest = convert(corpus / "coco", tmp_path / "people", annotations=files)
    dataset = open_dataset(tmp_path / "people")
    assert sum(len(record.columns["objects/keypoints"]) for record in dataset) == 24
    assert sum(len(record.columns["captions"]) for record in dataset) == 50
    assert manifest.keypoint_flips[:5] == [0, 2, 1, 4, 3]


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_coco_converted_and_extracted_scores_a_perfect_map(corpus, tmp_path, kind):
    original = coco_file(corpus, "person_keypoints" if kind == "keypoints" else "instances")
    convert(corpus / "coco", tmp_path / "out", annotations=original, instance_masks=True)
    assert cli.run(["extract", str(tmp_path / "out"), "--output", str(tmp_path / "back")]) == 0
    [extracted] = (tmp_path / "back").glob("*/_annotations.coco.json")
    field, ours = "segmentation" if kind == "segm" else kind, COCO(extracted)
    found = [
        {name: note[name] for name in ("image_id", "category_id")}
        | {"score": 1, field: ours.annToRLE(note) if kind == "segm" else note[field]}
        for note in ours.anns.values()
        if not note["iscrowd"] and np.any(note[field])
    ]
    truth = COCO(original)
    truth.dataset.setdefault("info", {})
    scoring = COCOeval(truth, truth.loadRes(found), kind)
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_voc_has_its_lists_for_splits(corpus, tmp_path):
    manifest = convert(corpus / "voc", tmp_path)
    assert counts(tmp_path, manifest) == {"train": (11, 190), "val": (4, 68), "test": (3, 53)}
    assert (manifest.repairs, manifest.num_classes) == ({"dropped an empty box": 2}, 0)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_roboflows_exports_work_as_downloaded(corpus, tmp_path, format, zipped):
    [input] = (corpus / "roboflow").glob(f"*{format}*")
    manifest = convert(
        shutil.make_archive(tmp_path / "in", "zip", input) if zipped else input, tmp_path / "out"
    )
    found = counts(tmp_path / "out", manifest)
    assert [images for images, _ in found.values()] == [2, 1]
    assert sum(objects for _, objects in found.values()) == 4


@pytest.mark.parametrize("zipped", [False, True])
def test_roboflows_tables_of_classes_need_no_flag(corpus, tmp_path, zipped):
    input = corpus / "roboflow/multiclass"
    manifest = convert(
        shutil.make_archive(tmp_path / "in", "zip", input) if zipped else input, tmp_path / "out"
    )
    assert (manifest.attribute_names, manifest.written) == (["label_0", "label_1"], 3)
    assert open_dataset(tmp_path / "out")["train/train_002.jpg"].attributes.tolist() == [0, 1]
