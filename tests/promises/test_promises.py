"""What a release promised to later ones.

Release 0.1.0 wrote `version_1*/` and `seeded_orders.json`, and 0.2.0 wrote `release_0_2_0/`. Never change
them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from beam_pipelines import cli, open_dataset
from tests.outputs import ONE_PROCESS, convert
from tests.promises import frozen
from tests.promises.interface import PROMISED, add_new_lines, interface, shown

HERE = Path(__file__).parent
SEEDED_ORDERS = json.loads((HERE / "seeded_orders.json").read_text())
WITH_EMBEDDINGS = ("default", "default_gzip", "distill", "distill_npz", "tfds")
WITHOUT_EMBEDDINGS = ("floats", "imagenet", "kaggle", "png_pyramid", "stylegan", "stylegan_zip")
LEVELS = {"train": {"dark/0": 10, "dark/1": 20, "light/2": 200}, "val": {"light/3": 210}}


def test_no_public_name_argument_or_flag_has_gone_or_changed():
    assert sorted(set(PROMISED.read_text().splitlines()) - set(interface())) == []


def test_whatever_is_new_is_listed():
    unlisted = sorted(set(shown(interface())) - set(PROMISED.read_text().splitlines()))
    assert not unlisted, "If it is to stay for ever, add it with: python -m tests.promises.interface"


def test_only_what_the_manual_shows_is_promised():
    lines = ["beam_pipelines.Record.pixels(channels=None) at 1", "transforms.Sample.trail_so_far"]
    assert set(lines) <= set(interface()) and shown(lines) == lines[:1]


def test_adding_to_the_list_keeps_a_broken_promise_in_it(tmp_path):
    (listed := tmp_path / "interface.txt").write_text("command gone\n")
    add_new_lines(listed)
    assert {"command gone", "command convert"} <= set(listed.read_text().splitlines())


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


@pytest.mark.parametrize("resharded", [False, True])
@pytest.mark.parametrize("layout", [*WITH_EMBEDDINGS, *WITHOUT_EMBEDDINGS])
def test_every_layout_of_version_1_opens_whole(layout, resharded, tmp_path):
    folder = HERE / "version_1_layouts" / layout
    if resharded:
        convert(folder, folder := tmp_path)
    assert cli.run(["verify", str(folder)]) == 0
    for split, numbers in frozen.SPLITS.items():
        dataset = open_dataset(folder, split)
        assert dataset.classes == frozen.CLASSES
        records = sorted(dataset, key=lambda record: record.key)
        assert [record.key for record in records] == [f"k{number}" for number in numbers]
        for record, number in zip(records, numbers, strict=True):
            assert (record.label, record.text) == (number % 2, f"é{number}")
            assert record.attributes.tolist() == [number, 0.5]
            np.testing.assert_array_equal(record.pixels(), np.full((8, 8, 3), frozen.level(number)))
            embedding = None if record.embedding is None else record.embedding.tolist()
            assert embedding == ([number, 1, 2] if layout in WITH_EMBEDDINGS else None)


@pytest.mark.parametrize(
    ("name", "paired", "channels", "batch_size"),
    [
        ("pairs", True, None, None),
        ("shuffled_pairs", True, None, None),
        ("folders", False, 1, None),
        ("pk", False, None, 6),
    ],
)
def test_what_a_manifest_of_0_1_0_only_implies_is_filled_in(name, paired, channels, batch_size):
    """Six images of the classes `different` and `same`: from a `.bin` file of pairs, or from folders."""
    dataset = open_dataset(HERE / "version_1_orders" / name)
    manifest = dataset.manifest
    assert (manifest.paired, manifest.channels, manifest.batch_size) == (paired, channels, batch_size)
    assert sorted(record.pixels()[0, 0, 0] for record in dataset) == list(map(frozen.level, range(6)))


@pytest.mark.parametrize("layout", sorted(path.name for path in (HERE / "release_0_2_0").iterdir()))
def test_the_layouts_and_columns_of_0_2_0_open_whole(layout):
    folder = HERE / "release_0_2_0" / layout
    assert cli.run(["verify", str(folder)]) == 0
    for split, numbers in frozen.SPLITS.items():
        records = sorted(open_dataset(folder, split), key=lambda record: record.key)
        for record, number in zip(records, numbers, strict=True):
            assert (record.key, record.label, record.text) == (f"k{number}", number % 2, f"é{number}")
            assert record.columns["camera"] == f"camera {number}"
            assert record.columns["objects/box"].tolist() == [[0, 1, number + 2, 5]]
            assert record.columns["objects/label"].tolist() == [1]
            np.testing.assert_array_equal(record.pixels(), np.full((8, 8, 3), frozen.level(number)))


@pytest.mark.parametrize("folder", ["version_1_layouts", "release_0_2_0"])
def test_a_released_dataset_can_be_updated(folder, tmp_path):
    shutil.copytree(HERE / folder / "default", tmp_path / "out")
    assert convert(frozen.FlatScenes(), tmp_path / "out", update=True).updated
    assert [record.columns["camera"] for record in open_dataset(tmp_path / "out", "validation")] == [
        "camera 3"
    ]


@pytest.mark.parametrize("flags", SEEDED_ORDERS)
def test_a_seed_gives_the_members_and_order_that_it_always_gave(flags, tmp_path):
    images, output = frozen.uneven_classes(tmp_path / "images"), tmp_path / "output"
    assert cli.run(["convert", f"--input={images}", f"--output={output}", *ONE_PROCESS, *flags.split()]) == 0
    orders = {
        split: " ".join(record.key.removesuffix(".png") for record in open_dataset(output, split))
        for split in json.loads((output / "manifest.json").read_text())["splits"]
    }
    assert orders == SEEDED_ORDERS[flags]
