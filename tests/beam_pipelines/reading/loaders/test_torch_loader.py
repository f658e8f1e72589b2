"""What only PyTorch's loaders do."""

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
