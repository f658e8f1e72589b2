"""What only PyTorch's loaders do."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import UsageError

pytestmark = pytest.mark.frameworks


@pytest.fixture
def data():
    from torch.utils import data

    return data


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_stock_transform_gives_what_it_gives_on_the_files(folder, dataset, data, library):
    import timm
    import torch
    from torchvision import transforms

    transform = timm.data.create_transform(16, is_training=True, auto_augment="rand-m9", re_prob=0.5)
    if library == "torchvision":
        transform = transforms.Compose([transforms.RandomResizedCrop(16), transforms.ToTensor()])

    def seeded(read):
        timm.utils.random_seed(0)
        return read()

    files = [Image.open(folder.parent / "in" / record.key) for record in dataset]
    expected = seeded(lambda: torch.stack([transform(image) for image in files]))
    batches = dataset.torch_dataset(transform=transform, batch_size=50, shuffle=False)
    samples = dataset.torch_samples(transform=transform)
    assert seeded(lambda: next(iter(batches))[0]).equal(expected)
    assert seeded(lambda: data.default_collate(list(samples))[0]).equal(expected)


def test_a_transform_may_give_several_crops(dataset):
    batches = dataset.torch_dataset(transform=lambda image: [image, image.resize((2, 2))], fields="image")
    assert [crops.shape for crops in next(iter(batches))] == [(32, 3, 6, 8), (32, 3, 2, 2)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataloader_adds_no_axis_and_refuses_to_batch_again(dataset, data, workers):
    batches = dataset.torch_dataset(fields=("image", "key"), batch_size=8, shuffle=False)
    for keywords in ({}, {"batch_size": None}, {"collate_fn": lambda items: items[0]}):
        images, keys = next(iter(data.DataLoader(batches, num_workers=workers, **keywords)))
        assert images.shape == (8, 3, 6, 8) and list(keys) == [dataset[n].key for n in range(8)]
    with pytest.raises(UsageError, match="give batch_size to it"):
        next(iter(data.DataLoader(batches, batch_size=4, num_workers=workers)))


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_can_be_chained(dataset, data, workers):
    def three():
        return [dataset.torch_dataset(fields=("image", "key"), batch_size=25, seed=seed) for seed in range(3)]

    def keys(batches):
        return [list(batch[1]) for batch in batches]

    one, two, other = three()
    for chain in (data.ChainDataset(three()), one + two + other):
        found = list(data.DataLoader(chain, num_workers=workers))
        assert [images.shape for images, _ in found] == [(25, 3, 6, 8)] * len(chain)
        assert keys(found) == keys(batch for part in three() for batch in part)
    next(iter(data.DataLoader(chain, num_workers=workers)))
    parts = three()
    for part in parts:
        part.set_epoch(2)
    assert keys(data.DataLoader(chain, num_workers=workers)) == keys(data.ChainDataset(parts))


RANK = """if __name__ == "__main__":
    import json, sys, zlib
    from torch import distributed
    from torch.utils.data import DataLoader, DistributedSampler
    from beam_pipelines import open_dataset

    dataset, keys = open_dataset(sys.argv[1]), {"fields": "key", "batch_size": 5}
    early, early_too = dataset.torch_dataset(**keys), dataset.torch_dataset(**keys)
    samples = dataset.torch_samples(fields=("key", "image"), ops="noise(9)")
    distributed.init_process_group("gloo", sys.argv[2], rank=int(sys.argv[3]), world_size=2)
    spawned = {"num_workers": 1, "multiprocessing_context": "spawn"}
    loaders = {
        "late": dataset.torch_dataset(**keys),
        "numpy": dataset.numpy_dataset(**keys),
        "forked": DataLoader(early, num_workers=2, multiprocessing_context="fork"),
        "spawned": DataLoader(early_too, **spawned),
        "whole": dataset.torch_dataset(world_size=1, **keys),
    }
    found = {name: [[key for batch in each for key in batch], len(each)] for name, each in loaders.items()}
    sampler, found["views"] = DistributedSampler(samples), []
    loader = DataLoader(samples, 25, sampler=sampler, persistent_workers=True, **spawned)
    for epoch in range(4):
        sampler.set_epoch(epoch)
        found["views"] += [zlib.crc32(image.numpy().tobytes()) for _, images in loader for image in images]
    print(json.dumps(found))
    distributed.barrier()
"""


def test_a_process_group_shares_out_batches_and_repeats_no_draw(folder, dataset, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    command = [sys.executable, tmp_path / "rank.py", folder, (tmp_path / "meeting").as_uri()]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, env=loopback) for rank in "01"]
    try:
        first, second = (json.loads(rank.communicate(timeout=400)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    keys = sorted(record.key for record in dataset)
    for name in ("late", "numpy", "forked", "spawned"):
        assert sorted(first[name][0] + second[name][0]) == keys and first[name][1] == second[name][1] == 5
    assert sorted(first["whole"][0]) == sorted(second["whole"][0]) == keys
    assert len({*first["views"], *second["views"]}) == 4 * 50


def test_before_the_group_exists_the_launchers_variables_give_the_share(dataset, data, monkeypatch):
    def keys(**share):
        return list(dataset.torch_dataset(fields="key", **share))

    second, whole = keys(rank=1, world_size=2), keys()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert keys() == keys(rank=1) == keys(world_size=2) == second and keys(rank=0, world_size=1) == whole
    with pytest.raises(UsageError, match="Give rank too"):
        keys(world_size=3)


def test_samples_are_drawn_afresh_in_spawned_or_forked_workers(dataset, data):
    settings = {"fields": "image", "ops": "flip|noise(9)"}
    batches = dataset.numpy_dataset(batch_size=50, shuffle=False, **settings)
    expected = [np.moveaxis(images, -1, 1) for _ in range(2) for images in batches]
    samples = dataset.torch_samples(**settings)
    for context, images in zip(("spawn", "fork"), expected, strict=True):
        (found,) = data.DataLoader(samples, 50, num_workers=1, multiprocessing_context=context)
        np.testing.assert_array_equal(found, images)
    samples.set_epoch(1)
    np.testing.assert_array_equal(samples[7], expected[1][7])


def test_stock_samplers_choose_among_the_samples(dataset, scenes, data):
    samples = dataset.torch_samples(fold=0, folds=5)
    sampler = data.WeightedRandomSampler([label == 3 for label in samples.targets], 20)
    ((_, labels),) = data.DataLoader(samples, 20, sampler=sampler)
    assert len(samples) == 40 and labels.tolist() == [3] * 20
    ((_, objects, masks),) = data.DataLoader(scenes.torch_samples(pad_to=3), 6)
    assert objects["boxes"].shape == (6, 3, 4) and masks.shape == (6, 48, 64)
    assert scenes.torch_samples(lists=True, label_shift=1)[2][1]["labels"].tolist() == [1, 2]
    with pytest.raises(UsageError, match="leaves batch_size to the DataLoader"):
        dataset.torch_samples(batch_size=4)
