"""Trees as public datasets have them. Each image must get its own mask, split and class, without a flag."""

import itertools
import shutil

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.questions import split_question
from beam_pipelines.tables.parts import looks, sets
from tests.beam_pipelines.tables.parts.pictures import mask, named, photo, pixels_of, saved
from tests.inputs import write_files
from tests.outputs import convert

SPLITS, CLASSES = ("train", "val"), ("benign", "malign")
PATIENTS = tuple(f"case_{number:02}" for number in range(14))
# The names of an image and of its mask, and what {g} stands for in them.
TREES = {
    "folders": ("images/{n}.jpg", "masks/{n}.png", [""]),
    "unusual folders": ("Original/{word}.png", "Drawn/{word}.png", [""]),
    "masks below": ("{n}.jpg", "masks/{n}.png", [""]),
    "wrapped": ("set/v2/JPEGImages/2007_{n}.jpg", "set/v2/SegmentationClass/2007_{n}.png", [""]),
    "suffix": ("{n}_sat.jpg", "{n}_mask.png", [""]),
    "hashes": ("a_jpg.rf.{hash}.jpg", "a_jpg.rf.{hash}_mask.png", [""]),
    "left and right": ("Image_{n}{g}.jpg", "Image_{n}{g}_1stHO.png", ["L", "R"]),
    "extensions": ("{n}.bmp", "{n}.png", [""]),
    "prefix": ("img_{n}.png", "seg_{n}.png", [""]),
    "prefix in folders": ("X/image{n}.png", "Y/label{n}.png", [""]),
    "channel number": ("imagesTr/case_{n}_0000.png", "labelsTr/case_{n}.png", [""]),
    "splits inside": ("images/{g}/{n}.jpg", "annotations/{g}/{n}.png", SPLITS),
    "splits outside": ("{g}/img/{n}.jpg", "{g}/ann/{n}.png", SPLITS),
    "splits beside": ("{g}/{n}.png", "{g}annot/{n}.png", SPLITS),
    "splits in names": (
        "ISIC_{g}_Input/ISIC_{n}.jpg",
        "ISIC_{g}_GroundTruth/ISIC_{n}_segmentation.png",
        SPLITS,
    ),
    "splits in suffixes": ("{g}/images/{n}_{g}.tif", "{g}/1st_manual/{n}_manual1.gif", SPLITS),
    "masks of all splits": ("{g}/{g}{n}.jpg", "masks/{g}{n}.png", SPLITS),
    "classes inside": ("images/{g}/{n}.jpg", "masks/{g}/{n}.png", CLASSES),
    "classes outside": ("{g}/images/{n}.png", "{g}/masks/{n}.png", CLASSES),
    "classes with suffixes": ("{g}/{g} ({n}).png", "{g}/{g} ({n})_mask.png", CLASSES),
    "classes with extensions": ("{g}/{n}.jpg", "{g}/{n}.png", CLASSES),
    "masks of all classes": ("images/{g}/{g}{n}.jpg", "masks/{g}{n}.png", CLASSES),
    "many classes": ("{g}/{g}_{n}.tif", "{g}/{g}_{n}_mask.tif", PATIENTS),
    "many classes outside": ("{g}/frames/{n}.png", "{g}/gt/{n}.png", PATIENTS),
    "many classes inside": (
        "leftImg8bit/{g}/{g}_{n}_leftImg8bit.png",
        "gtFine/{g}/{g}_{n}_gtFine_ids.png",
        PATIENTS,
    ),
    "a folder for each": ("{n}/image.png", "{n}/mask.png", [""]),
}


def write_tree(root, image, part, groups, count):
    """Returns the seed and the group of each image's path."""
    truth, files = {}, {}
    for seed, (group, number) in enumerate(itertools.product(groups, range(1, count + 1))):
        path, its = named(image, number, group), named(part, number, group)
        files |= {path: saved(photo(seed), path), its: saved(mask(seed), its)}
        truth[path] = seed, group
    write_files(root, files)
    return truth


def records_of(output, manifest):
    return [(split, record) for split in manifest.splits for record in open_dataset(output, split)]


@pytest.mark.parametrize(
    ("tree", "form"),
    [
        *itertools.product(TREES, ["small"]),
        *itertools.product(
            [
                "masks below",
                "suffix",
                "prefix",
                "splits in suffixes",
                "many classes inside",
                "a folder for each",
            ],
            ["longer than a listing"],
        ),
        *itertools.product(["wrapped", "splits inside", "classes with suffixes"], ["zip"]),
    ],
)
def test_each_image_gets_its_mask_split_and_class(tmp_path, monkeypatch, tree, form):
    image, part, groups = TREES[tree]
    is_long = form == "longer than a listing"
    monkeypatch.setattr(sets, "_LISTED", 24 if is_long else 400)
    count = (2 if groups == PATIENTS else 3) if not is_long else (26 if groups == PATIENTS else 60)
    truth = write_tree(
        input := tmp_path / "in",
        image,
        part,
        groups,
        count
        if tree not in ("unusual folders", "hashes", "extensions")
        else 100
        if tree == "extensions"
        else 30,
    )
    input = shutil.make_archive(tmp_path / "in", "zip", input) if form == "zip" else input
    manifest = convert(input, tmp_path / "out")
    records = records_of(tmp_path / "out", manifest)
    assert tree != "hashes" or "/**/*_mask.png. To do without" in str(manifest.notices)
    assert len(records) == len(truth) and not manifest.unused
    assert manifest.classes == (list(groups) if groups in (CLASSES, PATIENTS) else [])
    for split, record in records:
        seed, group = next(truth[path] for path in truth if f"/{path}".endswith(f"/{record.key}"))
        np.testing.assert_array_equal(pixels_of(record.columns["mask"]), mask(seed))
        assert split == (group if groups == SPLITS else "train")
        assert not manifest.classes or manifest.classes[record.label] == group


@pytest.mark.parametrize(
    ("image", "part", "bare"),
    [
        ("train/image/{n}.png", "train/label/{n}.png", "test/{n}.png"),
        ("images/train/{n}.png", "masks/train/{n}.png", "images/test/{n}.png"),
        ("train_images/{n}.png", "train_masks/{n}.png", "test_images/{n}.png"),
        ("images/{n}.png", "masks/{n}.png", "test/images/{n}.png"),
    ],
)
def test_a_split_without_masks_is_kept_and_other_folders_are_not_used(tmp_path, image, part, bare):
    write_tree(tmp_path / "in", image, part, [""], 3)
    extra = [*(named(bare, number) for number in (1, 2)), "figures/loss.png"]
    write_files(tmp_path / "in", {path: saved(photo(50 + at), path) for at, path in enumerate(extra)})
    manifest = convert(tmp_path / "in", tmp_path / "out")
    found = [(split, "mask" in record.columns) for split, record in records_of(tmp_path / "out", manifest)]
    assert sorted(found) == [("test", False)] * 2 + [("train", True)] * 3
    assert [(each.kind, each.example) for each in manifest.unused] == [("other image", "figures/loss.png")]


def test_the_class_of_sound_images_needs_no_masks(tmp_path):
    write_tree(tmp_path / "in", "test/{g}/{n}.png", "ground_truth/{g}/{n}_mask.png", ["bent", "cut"], 3)
    paths = [f"{split}/good/{number}.png" for split in ("train", "test") for number in (1, 2, 3)]
    write_files(tmp_path / "in", {path: saved(photo(50 + at), path) for at, path in enumerate(paths)})
    manifest = convert(tmp_path / "in", tmp_path / "out")
    found = {
        (split, manifest.classes[record.label], "mask" in record.columns)
        for split, record in records_of(tmp_path / "out", manifest)
    }
    assert manifest.written == 12
    assert found == {
        ("train", "good", False),
        ("test", "good", False),
        ("test", "bent", True),
        ("test", "cut", True),
    }


def test_an_image_without_a_mask_does_not_get_its_namesakes(tmp_path):
    truth = write_tree(tmp_path / "in", "{g}/images/{n}.png", "{g}/masks/{n}.png", CLASSES, 5)
    (tmp_path / "in/benign/masks/2.png").unlink()
    (tmp_path / "in/malign/images/2.png").unlink()
    manifest = convert(tmp_path / "in", tmp_path / "out")
    assert (manifest.written, sum(manifest.filtered_by.values())) == (8, 1)
    assert [(each.count, each.example) for each in manifest.unused] == [(1, "malign/masks/2.png")]
    for record in open_dataset(tmp_path / "out"):
        np.testing.assert_array_equal(pixels_of(record.columns["mask"]), mask(truth[record.key][0]))


@pytest.mark.parametrize(
    ("image", "parts", "chosen"),
    [
        ("{n}.jpg", ["{n}_ann.png", "{n}_bob.png"], "*_bob.png"),
        ("{g}/images/{n}.jpg", ["{g}/mask/{n}.png", "{g}/veins/{n}_drawn.png"], "{root}/*/veins"),
    ],
)
def test_rival_sets_are_asked_about_and_the_other_is_no_sample(tmp_path, image, parts, chosen):
    groups, chosen = SPLITS if "{g}" in image else [""], chosen.format(root=tmp_path / "in")
    truth = write_tree(tmp_path / "in", image, parts[1], groups, 3)
    rivals = [named(parts[0], number, group) for group in groups for number in (1, 2, 3)]
    write_files(tmp_path / "in", {path: saved(1 - mask(at), path) for at, path in enumerate(rivals)})
    with pytest.raises(UsageError, match="2 sets of masks") as error:
        convert(tmp_path / "in", tmp_path / "out")
    assert [each.flags[1] for each in split_question(str(error.value))[1]][1:] == [chosen, "none"]
    manifest = convert(tmp_path / "in", tmp_path / "out", masks=chosen)
    assert (manifest.written, [each.kind for each in manifest.unused]) == (len(truth), ["set of masks"])
    for _, record in records_of(tmp_path / "out", manifest):
        np.testing.assert_array_equal(pixels_of(record.columns["mask"]), mask(truth[record.key][0]))


def test_masks_elsewhere_are_given_for_each_split(tmp_path):
    truth = write_tree(tmp_path, "in/{g}/{n}.jpg", "away/{g}/{n}.png", ["first", "second"], 3)
    folders = {"train": "first", "test": "second"}
    manifest = convert(
        [f"{split}={tmp_path}/in/{name}" for split, name in folders.items()],
        tmp_path / "out",
        masks=[f"{split}={tmp_path}/away/{name}" for split, name in folders.items()],
    )
    assert manifest.written == 6
    for split, record in records_of(tmp_path / "out", manifest):
        seed, _ = truth[f"in/{folders[split]}/{record.key.rpartition('/')[2]}"]
        np.testing.assert_array_equal(pixels_of(record.columns["mask"]), mask(seed))


def test_a_mask_that_fits_several_images_is_refused(tmp_path):
    write_tree(tmp_path, "in/{g}/{n}.jpg", "masks/{n}.png", CLASSES, 2)
    with pytest.raises(UsageError, match="fits several images"):
        convert(tmp_path / "in", tmp_path / "out", masks=tmp_path / "masks")


def test_masks_for_few_images_and_masks_in_a_class_like_folder_are_asked_about(tmp_path):
    write_tree(tmp_path / "few", "images/{n}.jpg", "masks/{n}.png", [""], 3)
    write_files(tmp_path / "few", {f"images/{n}.jpg": saved(photo(n), ".jpg") for n in range(10, 20)})
    with pytest.raises(UsageError, match="for few of its images"):
        convert(tmp_path / "few", tmp_path / "out")
    write_tree(tmp_path / "odd", "photo/{n}.jpg", "sketch/{n}.png", [""], 3)
    with pytest.raises(UsageError, match="look like masks"):
        convert(tmp_path / "odd", tmp_path / "out")


def test_colour_masks_saved_as_jpegs_are_masks(tmp_path):
    colours = np.array([[10, 120, 60], [200, 30, 90]], np.uint8)
    for n in range(3):
        files = {f"images/{n}.jpg": photo(n), f"masks/{n}.jpg": colours[mask(300 + n)]}
        write_files(tmp_path / "in", {path: saved(pixels, path) for path, pixels in files.items()})
    write_files(tmp_path / "in", {"class_dict.csv": b"name,r,g,b\nlawn,10,120,60\nshed,200,30,90"})
    assert convert(tmp_path / "in", tmp_path / "out").written == 3
    for record in open_dataset(tmp_path / "out"):
        assert (pixels_of(record.columns["mask"]) == mask(300 + int(record.key[-5]))).mean() > 0.98


def test_files_too_large_to_look_at_go_by_their_names(tmp_path, monkeypatch):
    monkeypatch.setattr(looks, "_MOST_BYTES", 0)
    write_tree(tmp_path / "in", "images/{n}.jpg", "masks/{n}.png", [""], 3)
    manifest = convert(tmp_path / "in", tmp_path / "out")
    assert (manifest.written, [column.name for column in manifest.schema]) == (3, ["mask"])


def test_a_class_without_masks_is_kept_beside_one_that_holds_its_own(tmp_path):
    write_tree(tmp_path / "in", "cracked/s{n}.jpg", "cracked/s{n}_mask.png", [""], 4)
    paths = ["sound/a.jpg", "sound/b.jpg", "sound/c.jpg", "figures/loss.png"]
    write_files(tmp_path / "in", {path: saved(photo(50 + at), path) for at, path in enumerate(paths)})
    manifest = convert(tmp_path / "in", tmp_path / "out")
    assert (manifest.written, manifest.classes) == (7, ["cracked", "sound"])


def test_no_set_of_masks_is_offered_as_the_images(tmp_path):
    for folder in ("1st_manual", "2nd_manual", "mask"):
        write_tree(tmp_path / "in", "images/{n}.jpg", folder + "/{n}.png", [""], 3)
    with pytest.raises(UsageError, match="3 sets of masks") as error:
        convert(tmp_path / "in", tmp_path / "out")
    assert [each.flags[::2] for each in split_question(str(error.value))[1]] == [("--masks",)] * 4


@pytest.mark.parametrize(
    ("image", "part", "further"),
    [
        ("{n}_json/img.png", "{n}_json/label.png", "{n}_json/label_viz.png"),
        ("{n}.jpg", "{n}_label.png", "{n}_label_viz.png"),
    ],
)
def test_further_files_of_a_sample_are_not_used_and_said_to_be(tmp_path, image, part, further):
    truth = write_tree(tmp_path / "in", image, part, [""], 6)
    paths = [named(further, number + 1) for number in range(6)]
    write_files(tmp_path / "in", {path: saved(photo(at) // 2, path) for at, path in enumerate(paths)})
    manifest = convert(tmp_path / "in", tmp_path / "out")
    assert (manifest.written, len(manifest.unused)) == (6, 1)
    for record in open_dataset(tmp_path / "out"):
        np.testing.assert_array_equal(pixels_of(record.columns["mask"]), mask(truth[record.key][0]))


@pytest.mark.parametrize("listed", [400, 3])
def test_a_few_copies_do_not_become_the_samples_by_the_name_of_their_folder(tmp_path, monkeypatch, listed):
    monkeypatch.setattr("beam_pipelines.tables.parts.sets._LISTED", listed)
    truth = write_tree(tmp_path / "in", "pic/{n}.jpg", "masks/{n}.png", [""], 8)
    (tmp_path / "in/img").mkdir()
    for key in list(truth)[:3]:
        shutil.copy(tmp_path / "in" / key, tmp_path / "in/img")
    with pytest.raises(UsageError, match="only some of the images") as error:
        convert(tmp_path / "in", tmp_path / "out")
    choices = [each.flags for each in split_question(str(error.value))[1]]
    assert choices == [("--exclude", "./img"), ("--exclude", "./pic")]
    assert convert(tmp_path / "in", tmp_path / "out", exclude="./img").written == 8
    for record in open_dataset(tmp_path / "out"):
        np.testing.assert_array_equal(pixels_of(record.columns["mask"]), mask(truth[record.key][0]))


@pytest.mark.parametrize(("numbers", "cause"), [([1, 2], "2 sets of masks"), ([3], "a second mask")])
def test_a_second_mask_of_a_few_images_is_asked_about(tmp_path, numbers, cause):
    """It may show a second lesion, which would otherwise be stored as background."""
    truth = write_tree(tmp_path / "in", "{n}.png", "{n}_mask.png", [""], 6)
    write_files(tmp_path / "in", {f"{n}_mask_1.png": saved(mask(n + 9), "a.png") for n in numbers})
    with pytest.raises(UsageError, match=cause) as error:
        convert(tmp_path / "in", tmp_path / "out")
    assert split_question(str(error.value))[1][0].flags == ("--masks", "*_mask.png")
    assert convert(tmp_path / "in", tmp_path / "out", masks="*_mask.png").written == 6
    for record in open_dataset(tmp_path / "out"):
        np.testing.assert_array_equal(pixels_of(record.columns["mask"]), mask(truth[record.key][0]))


def test_two_masks_for_one_image_are_refused(tmp_path):
    for folder in ("a", "b"):
        write_tree(tmp_path, "in/{n}.jpg", folder + "/{n}.png", [""], 2)
    with pytest.raises(UsageError, match="both have a mask for 1.jpg"):
        convert(tmp_path / "in", tmp_path / "out", masks=[tmp_path / "a", tmp_path / "b"])


def test_masks_of_a_split_without_photos_are_no_samples(tmp_path):
    for kind in ("label", "inst"):
        write_tree(tmp_path / "in", "{g}_img/{n}.png", "{g}_" + kind + "/{n}.png", ["train", "test"], 3)
    shutil.rmtree(tmp_path / "in/test_img")
    assert convert(tmp_path / "in", tmp_path / "out").written == 3
