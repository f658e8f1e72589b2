"""Paired images through a job, the layouts, the loaders and the commands."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.cli import compare, extract, verify
from tests.beam_pipelines.sources.test_archives import write_tar
from tests.inputs import write_files
from tests.outputs import convert, rejects, tf_records
from tests.transforms.test_paired import enlarged, file_of, noise, opened

NAMES = ("barn", "pier", "yard", "mill")
LOW = {name: noise(20, 16, seed=seed) for seed, name in enumerate(NAMES)}


def depth_of(pixels):
    return pixels[..., :1].astype(np.uint16) * 250


def write_source(root, folder=""):
    """Each target is its image twice as large, and each depth map its red."""
    made = {"low": lambda low: low, "high": lambda low: enlarged(low, 2), "far": depth_of}
    files = {f"{part}/{folder}{name}.png": file_of(made[part](LOW[name])) for part in made for name in NAMES}
    write_files(root, files)
    return root / "low", {"paired": [f"target={root / 'high'}", f"depth={root / 'far'}"]}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")
    low, flags = write_source(root)
    convert(low, root / "out", **flags)
    return root / "out"


def assert_aligned(images, targets, depths):
    assert len(images)
    for image, target, depth in zip(*map(np.asarray, (images, targets, depths)), strict=True):
        assert (target.dtype, depth.dtype) == (np.uint8, np.uint16)
        np.testing.assert_array_equal(target, enlarged(image, 2))
        np.testing.assert_array_equal(depth, depth_of(image))


def assert_records_aligned(records):
    assert_aligned(*zip(*((r.pixels(), r.paired("target"), r.paired("depth")) for r in records), strict=True))


def test_the_files_are_features_that_the_schema_marks_as_images(pairs, tf):
    assert sorted(
        json.loads((pairs / "manifest.json").read_text())["schema"], key=lambda each: each["name"]
    ) == [
        {"name": "depth", "kind": "image", "shape": [], "dtype": "uint16", "channels": 1},
        {"name": "target", "kind": "image", "shape": [], "dtype": "uint8", "channels": 3},
    ]
    for record in tf_records(tf, pairs):
        assert record["target"] == (pairs.parent / "high" / record["key"]).read_bytes()
        assert record["depth"] == (pairs.parent / "far" / record["key"]).read_bytes()


def test_a_missing_damaged_or_misshapen_partner_makes_a_reject(tmp_path):
    low, flags = write_source(tmp_path)
    (tmp_path / "high/barn.png").unlink()
    (tmp_path / "high/pier.png").write_bytes(file_of(noise(40, 40)))
    (tmp_path / "far/yard.png").write_bytes(file_of(depth_of(LOW["yard"]))[:-90])
    convert(low, tmp_path / "out", max_rejects=3, **flags)
    reasons = rejects(tmp_path / "out")
    assert sorted(reasons) == ["barn.png", "pier.png", "yard.png"]
    assert reasons["pier.png"] == "its paired image target: it is 40x40, which is another shape than 20x16"
    assert reasons["yard.png"].startswith("its paired image depth: ")


@pytest.mark.parametrize(
    "loader", ["numpy_dataset", "tf_dataset", pytest.param("torch_dataset", marks=pytest.mark.frameworks)]
)
@pytest.mark.parametrize("ops", [None, "random_crop(9)|flip"])
def test_loaders_decode_them_and_move_them(pairs, loader, ops):
    settings = {"ops": ops, "views": 2} if ops else {}
    [batch] = getattr(open_dataset(pairs), loader)(fields=["image", "target", "depth"], **settings)
    assert_aligned(*(each.permute(0, 2, 3, 1) if loader == "torch_dataset" else each for each in batch))
    assert batch[0].shape[2] == 9 if ops else len(batch[0]) == 4


def test_a_loader_refuses_what_they_cannot_follow(pairs):
    with pytest.raises(UsageError, match="cannot follow what map_image does"):
        open_dataset(pairs).numpy_dataset(map_image=np.fliplr)


def test_a_grey_target_among_colour_ones_is_loaded_in_colour(tmp_path):
    low, flags = write_source(tmp_path)
    (tmp_path / "high/barn.png").write_bytes(file_of(grey := noise(40, 32, 1)))
    convert(low, tmp_path / "out", order="source", **flags)
    [targets] = open_dataset(tmp_path / "out").numpy_dataset(fields="target", shuffle=False)
    np.testing.assert_array_equal(targets[0], grey.repeat(3, 2))
    np.testing.assert_array_equal(targets[-1], enlarged(LOW["yard"], 2))


@pytest.mark.parametrize("layout", ["webdataset", "parquet", "tfds"])
def test_converting_again_moves_them_into_any_layout_with_columns(pairs, tmp_path, layout):
    convert(pairs, tmp_path, layout=layout, ops="random_crop(12)|flip", views=2, split="test=0.25")
    records = [record for split in ("train", "test") for record in open_dataset(tmp_path, split)]
    assert_records_aligned(records)
    assert len(records) == 7 and verify.run([str(tmp_path), "--decode"]) == 0
    assert max(path.stat().st_size for path in tmp_path.glob("index/*.jsonl")) < 3000  # They hold no copies.
    if layout != "tfds":
        import datasets

        rows = datasets.load_dataset(str(tmp_path), split="train", cache_dir=str(tmp_path / "cache"))
        names = ("image", "target", "depth") if layout == "parquet" else ("png", "target.png", "depth.png")
        assert_aligned(*([np.atleast_3d(row[name]) for row in rows] for name in names))


def test_a_layout_without_columns_refuses_until_they_are_left_out(pairs, tmp_path):
    flags = {"layout": "stylegan_zip", "ops": "center_crop(16)"}
    with pytest.raises(UsageError, match=r"(?s)no place for paired images.*--paired none"):
        convert(pairs, tmp_path / "out", **flags)
    assert convert(pairs, tmp_path / "out", paired="none", overwrite=True, **flags).schema == []


@pytest.mark.parametrize("ops", [None, "center_crop(12)"])
def test_an_update_sees_a_changed_partner(tmp_path, ops, capsys):
    low, flags = write_source(tmp_path)
    convert(low, tmp_path / "before", ops=ops, **flags)
    convert(low, tmp_path / "out", ops=ops, **flags)
    (tmp_path / "high/pier.png").write_bytes(file_of(255 - enlarged(LOW["pier"], 2)))
    convert(low, tmp_path / "out", update=True)
    dataset = open_dataset(tmp_path / "out")
    assert_records_aligned(record for record in dataset if record.key != "pier.png")
    changed = dataset["pier.png"]
    np.testing.assert_array_equal(changed.paired("target"), 255 - enlarged(changed.pixels(), 2))
    capsys.readouterr()
    assert compare.run([str(tmp_path / "before"), str(tmp_path / "out")]) == 1
    assert "Different columns: 1 record\n  pier.png: target by " in capsys.readouterr().out


def test_an_extracted_dataset_converts_back(pairs, tmp_path):
    extract.run([str(pairs), "--output", str(tmp_path / "files")])
    convert(tmp_path / "files", tmp_path / "back")
    back = open_dataset(tmp_path / "back")
    assert {r.image: r.columns for r in back} == {r.image: r.columns for r in open_dataset(pairs)}


def test_a_step_can_make_the_pairs(tmp_path):
    def shrunk(sample):
        return sample.with_pixels(sample.pixels[::2, ::2]).with_paired(target=sample.pixels)

    write_source(tmp_path)
    convert(tmp_path / "high", tmp_path / "out", steps=[shrunk])
    for record in open_dataset(tmp_path / "out"):
        np.testing.assert_array_equal(opened(record.columns["target"]), enlarged(record.pixels(), 2))


def test_a_dataset_without_them_can_join_only_as_a_split_of_its_own(pairs, tmp_path):
    plain = write_files(tmp_path / "plain", {"lake.png": file_of(noise(20, 16, seed=9))})
    with pytest.raises(UsageError, match=r"(?s)plain has no paired image depth.*--paired none"):
        convert([pairs, plain], tmp_path / "mixed")
    convert([pairs, f"test={plain}"], tmp_path / "out")
    assert [len(batch) for batch in open_dataset(tmp_path / "out").numpy_dataset()] == [3]
    [images] = open_dataset(tmp_path / "out", "test").numpy_dataset()
    assert images.shape == (1, 16, 20, 3)
    with pytest.raises(UsageError, match="no paired image depth for .*lake.png"):
        convert(f"train={tmp_path / 'out'}", tmp_path / "pooled")


def test_images_that_share_a_target_share_a_fold_unless_it_is_blank(tmp_path):
    targets = [noise(20, 16, seed=at // 3) * (at < 9) for at in range(15)]
    files = {f"hazy/{at:02}.png": file_of(noise(20, 16, seed=at + 20)) for at in range(15)}
    write_files(tmp_path, files | {f"clear/{at:02}.png": file_of(each) for at, each in enumerate(targets)})
    manifest = convert(tmp_path / "hazy", tmp_path / "out", paired=f"target={tmp_path / 'clear'}", folds=5)
    folds = {
        int(r.key[:2]): split for split in manifest.splits for r in open_dataset(tmp_path / "out", split)
    }
    assert [len({folds[at] for at in range(start, start + 3)}) for start in (0, 3, 6)] == [1, 1, 1]
    assert len({folds[at] for at in range(9, 15)}) > 1


def test_a_deep_twin_is_resized_as_its_image_is_and_a_depth_map_is_not(tmp_path):
    deep = noise(20, 16, 1, np.uint16)
    write_files(
        tmp_path,
        {"noisy/a.png": file_of(deep), "clean/a.png": file_of(deep), "far/a.pgm": file_of(deep, "PPM")},
    )
    paired = [f"target={tmp_path / 'clean'}", f"depth={tmp_path / 'far'}"]
    convert(tmp_path / "noisy", tmp_path / "out", paired=paired, dtype="uint16", ops="resize(9,7)")
    [record] = open_dataset(tmp_path / "out")
    np.testing.assert_array_equal(record.paired("target"), record.pixels())
    assert record.paired("depth").dtype == np.uint16 and np.isin(record.paired("depth"), deep).all()


def test_shards_of_a_webdataset_give_their_members_back(pairs, tmp_path):
    convert(pairs, tmp_path / "tars", layout="webdataset", num_shards=3)
    convert(tmp_path / "tars/train-*.tar", tmp_path / "out", ops="random_crop(9)")
    assert len(open_dataset(tmp_path / "out")) == 4
    assert_records_aligned(open_dataset(tmp_path / "out"))


def test_members_that_all_have_names_are_asked_about(tmp_path):
    files = {}
    for number, low in enumerate(LOW.values()):
        files[f"{number}.cls"], files[f"{number}.txt"] = b"%d" % number, b"scene %d" % number
        files[f"{number}.sharp.png"], files[f"{number}.blur.png"] = file_of(enlarged(low, 2)), file_of(low)
        files[f"{number}.mask.png"] = file_of(low[..., :1] // 100)
    del files["3.sharp.png"]
    write_tar(tmp_path / "in.tar", files)
    with pytest.raises(UsageError, match=r"(?s)could be sharp, blur.*--image_feature blur"):
        convert(tmp_path / "in.tar", tmp_path / "asked")
    convert(tmp_path / "in.tar", tmp_path / "out", paired="target=*.sharp.png")
    assert rejects(tmp_path / "out") == {"3.blur.png": "it has no paired image target"}
    for record in open_dataset(tmp_path / "out"):
        assert record.text == f"scene {record.label}" and record.key == f"{record.label}.blur.png"
        np.testing.assert_array_equal(record.paired("target"), enlarged(record.pixels(), 2))
        np.testing.assert_array_equal(opened(record.columns["mask"]), record.pixels()[..., :1] // 100)


def test_dots_in_the_names_of_single_images_make_no_pairs(tmp_path):
    for shard, numbers in ("a", (0, 1)), ("b", (2, 3)):
        names = [f"{kind}.{number}.png" for kind in ("cat", "dog") for number in numbers]
        write_tar(
            tmp_path / f"{shard}.tar",
            {name: file_of(noise(8, 8, seed=list(name.encode()))) for name in names},
        )
    manifest = convert(tmp_path / "*.tar", tmp_path / "out")
    assert (manifest.written, manifest.schema) == (8, [])


def members_with_depth():
    made = {"png": lambda low: low, "depth.png": depth_of}
    return {
        f"{n}.{end}": file_of(make(low)) for n, low in enumerate(LOW.values()) for end, make in made.items()
    }


@pytest.mark.parametrize(
    ("name", "flags"),
    [("in.tar", {}), ("*.tar", {}), (".", {}), ("in.tar", {"label_regex": r"^(\d)"})],
)
def test_a_named_member_is_a_paired_image_however_its_one_shard_is_given(tmp_path, name, flags):
    (tmp_path / "in").mkdir()
    write_tar(tmp_path / "in/in.tar", members_with_depth() | {f"{n}.txt": b"a scene" for n in range(4)})
    convert(tmp_path / "in" / name, tmp_path / "out", **flags)
    dataset = open_dataset(tmp_path / "out")
    assert sorted(record.key for record in dataset) == ["0.png", "1.png", "2.png", "3.png"]
    for record in dataset:
        np.testing.assert_array_equal(record.paired("depth"), depth_of(record.pixels()))


def test_a_lone_tar_is_searched_if_it_holds_more_than_samples_or_a_flag_names_its_files(tmp_path):
    write_tar(tmp_path / "more.tar", members_with_depth() | {"notes.md": b"Some scenes."})
    with pytest.raises(UsageError, match="several pictures of each sample"):
        convert(tmp_path / "more.tar", tmp_path / "asked")
    write_tar(tmp_path / "in.tar", members_with_depth())
    manifest = convert(tmp_path / "in.tar", tmp_path / "out", exclude="*.depth.png")
    assert (manifest.written, manifest.schema) == (4, [])


def members_with_masks():
    return {f"{n}.mask.png": file_of(low[..., :1] // 100) for n, low in enumerate(LOW.values())}


@pytest.mark.parametrize("name", ["in.tar", "*.tar"])
def test_masks_none_keeps_each_member_as_a_sample(tmp_path, name):
    files = members_with_masks() | {f"{n}.png": file_of(low) for n, low in enumerate(LOW.values())}
    write_tar(tmp_path / "in.tar", dict(sorted(files.items())))
    assert not convert(tmp_path / name, tmp_path / "out", masks="none").schema
    assert sorted(record.key for record in open_dataset(tmp_path / "out")) == sorted(files)


def test_masks_none_makes_no_samples_of_paired_members_unasked(tmp_path):
    write_tar(tmp_path / "in.tar", members_with_depth())
    assert convert(tmp_path / "*.tar", tmp_path / "plain", masks="none").written == 4
    write_tar(tmp_path / "in.tar", dict(sorted((members_with_depth() | members_with_masks()).items())))
    with pytest.raises(UsageError, match=r"(?s)--mask_feature none .*4 images, with depth.*12 images"):
        convert(tmp_path / "*.tar", tmp_path / "out", masks="none")


def test_masks_none_leaves_out_a_column_or_says_that_it_cannot(tmp_path):
    images, masks = [file_of(low) for low in LOW.values()], members_with_masks()
    pq.write_table(pa.table({"image": images, "mask": list(masks.values())}), tmp_path / "in.parquet")
    write_files(tmp_path, masks | {f"{n}.png": image for n, image in enumerate(images)})
    (tmp_path / "in.csv").write_text("image,mask\n" + "".join(f"{n}.png,{n}.mask.png\n" for n in range(4)))
    for name in ("parquet", "csv"):
        manifest = convert(tmp_path / f"in.{name}", tmp_path / name, masks="none")
        assert (manifest.written, manifest.schema) == (4, [])
    assert convert(tmp_path / "in.parquet", tmp_path / "masked").schema
    manifest = convert(tmp_path / "masked", tmp_path / "again", masks="none")
    assert any("--masks none had no effect" in notice for notice in manifest.notices)
