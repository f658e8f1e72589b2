"""Recipes at load time."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from beam_pipelines import open_dataset
from beam_pipelines.reading.samplers import SizeBatches
from tests.beam_pipelines.reading.loaders.data import pictures, write_dataset
from tests.outputs import convert


def flipped_keys(dataset, batches):
    stored, flipped = {record.key: record.pixels() for record in dataset}, set()
    for keys, images in batches:
        for key, image in zip(keys, images, strict=True):
            if (image != stored[key]).any():
                np.testing.assert_array_equal(image, stored[key][:, ::-1])
                flipped.add(key)
    return flipped


def test_draws_depend_on_seed_epoch_and_key_alone(framework, dataset):
    settings = {"fields": ("key", "image"), "ops": "flip"}
    loader = framework.loader(dataset, **settings)
    first, second = (flipped_keys(dataset, framework.epoch(loader)) for _ in range(2))
    assert first != second and 10 < len(first) < 40
    other_order = dataset.numpy_dataset(epoch=1, shuffle=False, batch_size=7, threads=0, **settings)
    assert flipped_keys(dataset, other_order) == second
    assert flipped_keys(dataset, dataset.numpy_dataset(seed=1, **settings)) not in (first, second)


def test_evaluation_data_is_augmented_only_when_asked(folder, dataset):
    validation, settings = open_dataset(folder, "val"), {"fields": ("key", "image"), "ops": "flip(p=1)"}
    assert not flipped_keys(validation, validation.numpy_dataset(**settings))
    assert not flipped_keys(dataset, dataset.numpy_dataset(fold=0, folds=2, held_out=True, **settings))
    assert len(flipped_keys(validation, validation.numpy_dataset(augment=True, **settings))) == 6


def test_the_splits_that_a_job_augments_are_those_that_a_loader_does(tmp_path):
    names = ("train", "Training_extra", "fold3", "holdout", "query", "public_test", "folder")
    plain = write_dataset(
        tmp_path / "plain", pictures({"a": 7}), split=",".join(f"{name}=1" for name in names)
    )
    convert(plain, tmp_path / "flipped", ops="flip(p=1)")
    parts, expected = [open_dataset(plain, name) for name in names], set()
    settings = {"fields": ("key", "image"), "ops": "flip(p=1)"}
    for number, (name, part) in enumerate(zip(names, parts, strict=True)):
        by_job = flipped_keys(
            part, open_dataset(tmp_path / "flipped", name).numpy_dataset(fields=("key", "image"))
        )
        assert flipped_keys(part, part.numpy_dataset(**settings)) == by_job and len(by_job) == (number < 3)
        expected |= {f"{number}:{key}" for key in by_job}
    joined = open_dataset(parts)
    assert flipped_keys(joined, joined.numpy_dataset(**settings)) == expected


def test_the_views_of_an_image_are_adjacent_and_differ(framework, dataset):
    fields = "key", "view", "label", "image"
    keys, views, labels, images = framework.whole(
        dataset, fields=fields, ops="noise(9)", views=3, clean_view=True
    )
    assert keys.tolist() == [record.key for record in dataset for _ in range(3)]
    assert views.tolist() == [0, 1, 2] * 50 and labels[2::3].tolist() == [record.label for record in dataset]
    np.testing.assert_array_equal(images[::3], [record.pixels() for record in dataset])
    assert (images[1::3] != images[2::3]).any(axis=(1, 2, 3)).mean() > 0.9


def test_annotations_stay_on_their_pixels(framework, scenes):
    ops = "random_resized_crop(56, 40, area=(0.3, 1), filter=nearest)|flip"
    images, objects, masks = framework.whole(scenes, ops=ops, views=8, min_visible=0.05)
    assert (masks == images // 255 @ [1, 2, 0]).mean() > 0.999
    rows, places = np.nonzero(objects["labels"] >= 0)
    assert len(rows) > 30
    for row, place in zip(rows, places, strict=True):
        shown = images[row, :, :, objects["labels"][row, place]] > 0
        ys, xs = np.nonzero(shown)
        bounds = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
        np.testing.assert_allclose(objects["boxes"][row, place], bounds, atol=1)
        assert (objects["masks"][row, place] == shown).mean() > 0.999
        left, right = points = objects["keypoints"][row, place]
        assert all(shown[int(y), int(x)] for x, y, visible in points if visible and x < 56 and y < 40)
        assert left[0] < right[0] or not (left[2] and right[2])


@pytest.mark.parametrize(("ops", "sizes"), [(None, 4), ("resize_bucket(16, step=4, max_ratio=2)|flip", 3)])
def test_batches_of_one_size_lose_no_sample(framework, tmp_path, ops, sizes):
    shapes = {"a": (8, 8, 3), "b": (12, 12, 3), "c": (8, 16, 3), "d": (16, 8, 3)}
    images = {
        name: pixels for each in shapes for name, pixels in pictures({each: 5}, shape=shapes[each]).items()
    }
    dataset = open_dataset(write_dataset(tmp_path, images))
    settings = {"fields": ("key", "image"), "sampler": SizeBatches(), "batch_size": 4, "ops": ops}
    loader = framework.loader(dataset, normalize="imagenet", **settings)
    first, second = ([list(keys) for keys, _ in framework.epoch(loader)] for _ in range(2))
    assert first != second and Counter(key for keys in first for key in keys) == dict.fromkeys(images, 1)
    for remainder, steps in (("drop", 4), ("repeat", 4 + sizes)):
        batches = framework.batches(dataset, remainder=remainder, **settings)
        assert len(batches) == steps and len({found.shape for _, found in batches}) == sizes
        assert {len(found) for _, found in batches} == {4}


@pytest.mark.parametrize("order", [1, -1], ids=["imported before", "imported after"])
def test_a_project_keeps_its_own_transforms_and_nothing_heavy_is_imported(folder, tmp_path, order):
    (tmp_path / "transforms.py").write_text("MINE = True")
    ops = 'rand_augment("rand-m9")|affine(rotate=9)|jpeg(50)|resize(4)'
    steps = "import transforms", f"images = next(iter(dataset.numpy_dataset(fields='image', ops='{ops}')))"
    program = [
        f"import sys, beam_pipelines; dataset = beam_pipelines.open_dataset({str(folder)!r})",
        "list(dataset.numpy_dataset()); assert not [name for name in sys.modules if 'transforms.' in name]",
        *steps[::order],
        "print(transforms.MINE, images.shape, {'apache_beam', 'tensorflow', 'torch'} & set(sys.modules))",
    ]
    (tmp_path / "train.py").write_text("\n".join(program))
    assert subprocess.check_output([sys.executable, tmp_path / "train.py"]) == b"True (32, 4, 4, 3) set()\n"
