"""What a release promised to later ones. Never change `version_1/`, or remove a line from `interface.txt`."""

from pathlib import Path

import numpy as np
import pytest

from beam_pipelines import cli, open_dataset
from tests.outputs import convert
from tests.promises.interface import interface

HERE = Path(__file__).parent
LEVELS = {"train": {"dark/0": 10, "dark/1": 20, "light/2": 200}, "val": {"light/3": 210}}


def test_no_public_name_argument_or_flag_has_gone_or_changed():
    assert sorted(set((HERE / "interface.txt").read_text().splitlines()) - set(interface())) == []


def test_whatever_is_new_is_listed():
    unlisted = sorted(set(interface()) - set((HERE / "interface.txt").read_text().splitlines()))
    assert not unlisted, (
        "If it is to stay for ever: python -m tests.promises.interface > tests/promises/interface.txt"
    )


@pytest.fixture(params=["as written", "resharded"])
def version_1(request, tmp_path):
    """Flat grey images in two views, with their level as attribute and their mean colour as embedding."""
    if request.param == "as written":
        return HERE / "version_1"
    convert(HERE / "version_1", tmp_path, num_shards=1)
    return tmp_path


@pytest.mark.parametrize(("split", "views"), [("train", [0, 1]), ("val", [0])])
def test_a_version_1_dataset_opens_whole(version_1, split, views):
    assert cli.run(["verify", str(version_1)]) == 0
    dataset = open_dataset(version_1, split)
    records = [dataset[number] for number in range(len(dataset))]
    expected = [(f"{split}/{name}.png", view) for name in LEVELS[split] for view in views]
    assert sorted((record.key, record.view) for record in records) == expected
    for record in dataset:
        name = record.key.removeprefix(f"{split}/").removesuffix(".png")
        level = LEVELS[split][name]
        assert dataset.classes[record.label] == name.partition("/")[0]
        np.testing.assert_array_equal(record.pixels(), np.full((4, 6, 3), level))
        assert (record.attributes.tolist(), record.embedding.tolist()) == ([level], [level] * 3)
