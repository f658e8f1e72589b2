"""Both loaders on every layout."""

import numpy as np
import pytest

from beam_pipelines import open_dataset
from beam_pipelines.layouts import LAYOUTS
from tests.beam_pipelines.layouts.datasets import TRAIN, Annotated, pixels, write

SOURCE = Annotated(format="PNG")


@pytest.fixture(scope="module", params=LAYOUTS)
def dataset(request, tmp_path_factory):
    return open_dataset(write(SOURCE, tmp_path_factory.mktemp("layout"), request.param, order="shuffle"))


def test_two_ranks_get_each_sample_once_with_all_its_fields(framework, dataset):
    fields = ["key", "image", "label", "text", "attributes"]
    fields += ["embedding"] * bool(dataset.manifest.embedding)
    shares = [framework.batches(dataset, fields=fields, batch_size=4, rank=n, world_size=2) for n in range(2)]
    assert [[len(batch[0]) for batch in share] for share in shares] == [[4, 2], [4, 2]]
    rows = [row for share in shares for batch in share for row in zip(*batch, strict=True)]
    assert sorted(int(key[1:]) for key, *_ in rows) == TRAIN
    for key, image, label, text, attributes, *embedding in rows:
        number = int(key[1:])
        error = np.abs(image.astype(int) - pixels(SOURCE.image(number))).mean()
        assert error < 10 if dataset.manifest.layout == "imagenet" else error == 0
        assert (label, text, attributes[0]) == (number % 3, f"é{number}", number)
        assert all(vector.tolist() == [number, 1, 2] for vector in embedding)
