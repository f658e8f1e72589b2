"""Several pictures of each sample are asked about. Classes that only number their files alike are not."""

import itertools
import shutil

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import with_arguments
from beam_pipelines.questions import split_question
from tests.beam_pipelines.tables.parts.pictures import SIZE, mask, named, photo, pixels_of, saved
from tests.inputs import write_files
from tests.outputs import convert, rejects

SPLITS = ("train", "valid")


def large(seed):
    return photo(seed, (SIZE[0] * 2, SIZE[1] * 2))


def dark(seed):
    return photo(seed) // 5


def depths(seed):
    return np.random.default_rng(seed).integers(500, 9000, SIZE[::-1]).astype(np.uint16)


TREES = {
    "suffixes": ("img_{n}_LR.png", "img_{n}_HR.png", large, [""]),
    "DIV2K": ("DIV2K_{g}_LR_bicubic/X2/{n}x2.png", "DIV2K_{g}_HR/{n}.png", large, SPLITS),
    "content alone": ("{g}/low/{n}.png", "{g}/high/{n}.png", dark, SPLITS),
    "letters": ("{g}A/{n}_A.png", "{g}B/{n}_B.png", dark, SPLITS),
    "prefixes": ("rain-{n}.png", "norain-{n}.png", dark, [""]),
    "numbers before the suffix": ("{g}_{n}_real.png", "{g}_{n}_mean.png", dark, ["chair", "door"]),
    "a suffix alone": ("{n}.png", "{n}_out.png", lambda seed: photo(seed + 50), [""]),
    "depth": ("rgb/{n}.png", "depth/{n}.png", depths, [""]),
    "scenes": ("{g}/blur/{n}.png", "{g}/sharp/{n}.png", dark, ["beach", "street"]),
}


def write_pairs(root, image, partner, make, groups, count=5):
    seeds, files = {}, {}
    for seed, (group, number) in enumerate(itertools.product(groups, range(1, count + 1))):
        path, its = named(image, number, group), named(partner, number, group)
        files |= {path: saved(photo(seed), path), its: saved(make(seed), its)}
        seeds[path] = seed
    write_files(root, files)
    return seeds


@pytest.mark.parametrize("tree", TREES)
def test_one_choice_gives_each_image_its_partner(tmp_path, tree):
    _, _, make, groups = TREES[tree]
    seeds = write_pairs(tmp_path / "in", *TREES[tree])
    with pytest.raises(UsageError, match="several pictures of each sample") as error:
        convert(tmp_path / "in", tmp_path / "out")
    choices = [
        each
        for each in split_question(str(error.value))[1]
        if each.flags[-2] == "--paired" and each.flags[1] != "none"
    ]
    right = 0
    for at, choice in enumerate(choices):
        paired = ["=".join(each) for each in with_arguments(Options(), choice.flags).annotations.paired]
        manifest = convert(tmp_path / "in", output := tmp_path / f"out{at}", paired=paired)
        [column] = manifest.schema
        assert manifest.written == len(seeds) and not manifest.unused
        assert set(manifest.splits) == (set(SPLITS) if groups == SPLITS else {"train"})
        assert manifest.classes == (groups if tree == "scenes" else [])
        records = [record for split in manifest.splits for record in open_dataset(output, split)]
        if records[0].key in seeds:
            right += all(
                np.array_equal(pixels_of(each.columns[column.name]), make(seeds[each.key]))
                for each in records
            )
    assert right == 1


@pytest.mark.parametrize(
    "names",
    [
        ["cat/{n}.jpg", "dog/{n}.jpg"],
        ["low/{n}.png", "high/{n}.png", "left/{n}.png", "right/{n}.png"],
        ["mask/{n}.jpg", "no_mask/{n}.jpg"],
        ["A/IMG_{n}.jpg", "B/IMG_{n}.jpg"],
        ["cat.{n}.jpg", "dog.{n}.jpg"],
        ["{n}_left.jpg", "{n}_right.jpg"],
        ["train/cat/{n}.jpg", "test/cat/{n}.jpg"],
    ],
)
def test_namesakes_that_show_other_things_stay_samples(tmp_path, names):
    paths = [named(name, number) for name in names for number in range(12)]
    write_files(tmp_path / "in", {path: saved(photo(seed), path) for seed, path in enumerate(paths)})
    manifest = convert(tmp_path / "in", tmp_path / "out")
    assert (manifest.written, manifest.schema) == (len(paths), [])


def test_a_few_copies_make_no_pairs(tmp_path):
    files = {f"{n}.png": photo(n) for n in range(12)} | {f"{n}-copy.png": dark(n) for n in range(4)}
    write_files(tmp_path / "in", {path: saved(pixels, path) for path, pixels in files.items()})
    assert convert(tmp_path / "in", tmp_path / "out").written == 16


def test_classes_of_drawings_stay_classes(tmp_path):
    paths = [f"{digit}/{number}.png" for digit in range(3) for number in range(8)]
    seeds = np.random.default_rng(0).permutation(500)
    write_files(
        tmp_path / "in",
        {path: saved(mask(seed) * 255, path) for seed, path in zip(seeds, paths, strict=False)},
    )
    assert convert(tmp_path / "in", tmp_path / "out").classes == ["0", "1", "2"]


def test_a_missing_partner_is_a_reject_unless_its_split_has_none(tmp_path):
    write_pairs(tmp_path / "in", "train/lr/{n}.png", "train/hr/{n}.png", large, [""])
    (tmp_path / "in/train/hr/2.png").unlink()
    write_files(tmp_path / "in", {"test/lr/1.png": saved(photo(9), ".png")})
    manifest = convert(tmp_path / "in", tmp_path / "out", paired="target=hr")
    assert rejects(tmp_path / "out") == {"train/lr/2.png": "it has no paired image target"}
    assert {name: split.records for name, split in manifest.splits.items()} == {"train": 4, "test": 1}


@pytest.mark.parametrize("overlay", [dark, lambda seed: photo(seed + 50)])
def test_beside_masks_the_folder_called_images_is_the_samples(tmp_path, overlay):
    write_pairs(tmp_path / "in", "images/{n}.png", "overlays/{n}.png", overlay, [""])
    write_pairs(tmp_path / "in", "images/{n}.png", "masks/{n}.png", mask, [""])
    manifest = convert(tmp_path / "in", tmp_path / "out")
    assert (manifest.written, [column.name for column in manifest.schema]) == (5, ["mask"])
    assert [(each.kind, each.remedy[:17]) for each in manifest.unused] == [
        ("set of paired images", "--paired overlays")
    ]


def test_three_pictures_and_a_mask_make_one_sample(tmp_path):
    for folder, make in (("x2", large), ("night", dark), ("label", mask)):
        write_pairs(tmp_path / "in", "day/{n}.png", folder + "/{n}.png", make, [""])
    with pytest.raises(UsageError) as error:
        convert(tmp_path / "in", tmp_path / "out")
    assert [len(each.flags) for each in split_question(str(error.value))[1]] == [
        4,
        4,
    ]  # The mask does not fit x2.
    manifest = convert(tmp_path / "in", tmp_path / "out", paired=["a=x2", "b=night"])
    assert (manifest.written, {column.name for column in manifest.schema}) == (5, {"a", "b", "mask"})


def test_dark_noisy_photos_are_no_masks(tmp_path):
    def night(seed):
        return photo(seed)[..., 0] // 24 + np.random.default_rng(seed).integers(0, 5, SIZE[::-1], np.uint8)

    write_pairs(tmp_path / "in", "target/{n}.png", "input/{n}.png", night, [""])
    with pytest.raises(UsageError, match="several pictures of each sample"):
        convert(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize(
    ("image", "partner", "flags"),
    [
        ("{g}_{n}.jpg", "{g}_{n}.depth.png", {"label_regex": "(cat|dog)"}),
        ("rgb/{g}_{n}.jpg", "depth/{g}_{n}.png", {"label_regex": "(cat|dog)"}),
        ("{g}/rgb/{n}.jpg", "{g}/depth/{n}.png", {"label_depth": 1}),
    ],
)
def test_pairs_to_which_a_flag_gives_one_label_are_asked_about(tmp_path, image, partner, flags):
    seeds = write_pairs(tmp_path / "in", image, partner, depths, ["cat", "dog"])
    with pytest.raises(UsageError, match="several pictures of each sample") as error:
        convert(tmp_path / "in", tmp_path / "out", **flags)
    choices = split_question(str(error.value))[1]
    [paired] = [each.flags[1] for each in choices if each.flags[1].startswith("depth=")]
    manifest = convert(tmp_path / "in", tmp_path / "out", paired=paired, **flags)
    assert (manifest.written, manifest.classes) == (10, ["cat", "dog"])
    for record in open_dataset(tmp_path / "out"):
        np.testing.assert_array_equal(pixels_of(record.columns["depth"]), depths(seeds[record.key]))
    assert (
        convert(tmp_path / "in", tmp_path / "each", paired="none", pixel_range="0,16383", **flags).written
        == 20
    )


@pytest.mark.parametrize(
    ("flags", "written"),
    [({"label_depth": 1}, 10), ({"label_regex": "(day|night)"}, 10), ({"label_regex": "(day)"}, 5)],
)
def test_pairs_that_a_flag_tells_apart_are_samples(tmp_path, flags, written):
    write_pairs(tmp_path / "in", "day/{n}.png", "night/{n}.png", dark, [""])
    with pytest.raises(UsageError, match="several pictures of each sample"):
        convert(tmp_path / "in", tmp_path / "out")
    manifest = convert(tmp_path / "in", tmp_path / "out", **flags)
    assert (manifest.written, manifest.schema) == (written, [])


@pytest.mark.parametrize(("end", "make"), [("_mask.png", mask), ("_dark.png", dark)])
def test_parts_are_asked_about_only_in_a_split_that_the_label_file_does_not_reach(tmp_path, end, make):
    write_pairs(tmp_path / "in", "{g}/{g}{n}.jpg", "{g}/{g}{n}" + end, make, ["train", "test"])
    rows = [f"train/train{n}{each},{n % 2}\n" for n in range(1, 6) for each in (".jpg", end)]
    (table := tmp_path / "labels.csv").write_text("".join(["file,label\n", *rows]))
    with pytest.raises(UsageError, match=rf"(?s)test/\*{end}.*--exclude '\*{end}'"):
        convert(tmp_path / "in", tmp_path / "out", label_file=table)
    shutil.rmtree(tmp_path / "in/test")
    assert convert(tmp_path / "in", tmp_path / "out", label_file=table).written == 10
