import numpy as np
import pytest

from beam_pipelines import open_dataset
from tests.beam_pipelines.reading.loaders.data import Scenes, annotated_dataset, pictures, write_dataset


def _plain(value):
    """A framework's tensor or list as a NumPy array, with text as `str`."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    array = np.asarray(value)
    return np.vectorize(bytes.decode)(array) if array.dtype == object else array


class Framework:
    """One loader, giving NumPy batches with the channels last, so that a test can be run on all."""

    def __init__(self, name):
        self.name = name

    def loader(self, dataset, **settings):
        return getattr(dataset, f"{self.name}_dataset")(**settings)

    def epoch(self, loader):
        return [self._channels_last(_plain(batch)) for batch in loader]

    def batches(self, dataset, **settings):
        loader = self.loader(dataset, **settings)
        batches = self.epoch(loader)
        assert len(batches) == len(loader)
        return batches

    def whole(self, dataset, **settings):
        (batch,) = self.batches(dataset, batch_size=len(dataset), shuffle=False, **settings)
        return batch

    def _channels_last(self, value):
        if isinstance(value, tuple):
            return tuple(map(self._channels_last, value))
        is_image = isinstance(value, np.ndarray) and value.ndim >= 4
        return np.moveaxis(value, -3, -1) if self.name == "torch" and is_image else value


@pytest.fixture(params=["tf", "numpy", pytest.param("torch", marks=pytest.mark.frameworks)])
def framework(request):
    return Framework(request.param)


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """50 training records in three shards, of five classes, and six brighter ones for validation."""
    images = pictures({f"train/{name}": 10 for name in "abcde"}) | pictures({"val/a": 6}, darkest=200)
    return write_dataset(tmp_path_factory.mktemp("loaders"), images, num_shards=3)


@pytest.fixture
def dataset(folder):
    return open_dataset(folder)


@pytest.fixture(scope="package")
def scenes(tmp_path_factory):
    return annotated_dataset(tmp_path_factory.mktemp("scenes"), Scenes(), order="source")
