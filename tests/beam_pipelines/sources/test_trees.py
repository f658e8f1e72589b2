"""Folders, zips and tars by one set of rules: splits, classes, sidecars and the account of their files."""

import io
import itertools
import json
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_pipelines import open_dataset, storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.archives.store import member_url
from beam_pipelines.sources.base import TreeParts
from beam_pipelines.stages.scan import listing_digest
from tests.beam_pipelines.sources.reading import Planned, answers, entries_of, image, samples_of, source_at
from tests.beam_pipelines.stages.by_hand import job_for, run_stages
from tests.inputs import write_files

PNG = image()
FORMS = ("folder", "zip", "tar", "tar.gz")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"7" * 64 + b"\nsize 9000\n"
every_form = pytest.mark.parametrize("form", FORMS)


def pack(place, form, files):
    """`files` are names of images, or contents by name."""
    files = files if isinstance(files, dict) else dict.fromkeys(files, PNG)
    if form == "folder":
        return write_files(place, files)
    path = place.with_name(f"{place.name}.{form}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if form == "tar.gz" else "w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


class Scanned(Planned):
    """With the split, label and text of each sample by the name of its file."""

    def __init__(self, input, arguments=(), **flags):
        super().__init__(input, arguments, **flags)
        rows = zip(self.splits, self.labels, self.of("text"), strict=True)
        self.files = dict(zip(map(storage.basename, self.keys), rows, strict=True))
        self.keys = sorted(self.keys)


@pytest.fixture
def scan(tmp_path):
    def make(form, files, **flags):
        place = tmp_path / str(len(list(tmp_path.iterdir())))
        return Scanned(pack(place / "in", form, files), **flags)

    return make


def converted(path, output, **flags):
    job = job_for(path, output, order="source", **flags)
    job.work.claim()
    run_stages(job)
    return open_dataset(output)


@pytest.mark.parametrize("seed", range(25))
def test_a_tree_gives_the_same_result_zipped_tarred_or_unpacked(scan, seed):
    dice = random.Random(seed)
    wrapper = dice.choice(["", "", "set/", "set-main/data/"])
    splits = dice.choice(
        [{"": "train"}, {"train/": "train", "val/": "val"}, {"a_train/": "train", "a_test/": "test"}]
    )
    classes = dice.sample(["ant", "bee", "cow", "dog/pug", "émeu"], dice.randint(2, 4))
    filler = dice.choice(["", "", "images/"])
    files, expected, notes = {f"{wrapper}README.md": b"#", ".hidden/a.png": PNG}, {}, 0
    for folder, split in splits.items():
        for name in classes * 2:
            stem, text = f"shot.{len(files)}", None
            path = f"{wrapper}{folder}{name}/{filler}{stem}"
            files[f"{path}.png"] = PNG
            if dice.random() < 0.3:
                files[f"{path}.txt"], text = f"A {name}.\n".encode(), f"A {name}."
            if dice.random() < 0.3:
                files[f"{path}.md"], notes = b"#", notes + 1
            expected[f"{stem}.png"] = split, sorted(classes).index(name), text
    files = dict(dice.sample(sorted(files.items()), len(files)))
    results = [scan(form, files) for form in FORMS[:3]]
    for found in results:
        assert (found.files, found.classes) == (expected, sorted(classes))
        assert found.unused == ({".md file": notes} if notes else {})
    assert results[1].keys == results[2].keys
    if not wrapper or "val/" in splits or "a_test/" in splits:
        assert results[0].keys == results[1].keys


def test_a_folder_without_splits_keeps_its_wrapper_in_keys_and_on_request_in_classes(scan, tmp_path):
    files = ["food/pie/1.png", "food/soup/2.png"]
    found = scan("folder", files)
    assert (found.keys, found.classes) == (files, ["pie", "soup"])
    assert "--label_depth 2 keeps it" in found.notices
    assert scan("folder", files, label_depth=2).classes == ["food/pie", "food/soup"]
    (tmp_path / "names").write_text("food/soup\nfood/pie\n")
    assert scan("folder", files, class_file=tmp_path / "names").classes == ["food/soup", "food/pie"]


def test_a_wrapper_stays_where_dropping_it_would_change_class_ids(scan):
    assert scan("folder", ["jpg/10/a.png", "jpg/2/b.png"]).classes == ["jpg/10", "jpg/2"]


@every_form
def test_a_stray_image_does_not_make_a_class_of_the_wrapper(scan, form):
    found = scan(form, ["images/cover.png", "images/pie/1.png", "images/soup/2.png"])
    assert (found.classes, [storage.basename(key) for key in found.rejects]) == (
        ["pie", "soup"],
        ["cover.png"],
    )


@every_form
def test_splits_are_found_below_a_wrapper_with_a_picture_of_its_own(scan, form):
    found = scan(form, ["logo.png", "data/train/cat/1.png", "data/test/cat/2.png", "data/test/dog/3.png"])
    assert [found.files[f"{n}.png"][:2] for n in (1, 2, 3)] == [("train", 0), ("test", 0), ("test", 1)]
    assert "in no split folder" in found.notices


@every_form
def test_a_lone_folder_of_images_is_no_class(scan, form):
    assert scan(form, ["train/images/1.png", "valid/images/2.png"]).classes == []
    assert scan(form, ["train/cat/1.png", "train/dog/2.png", "test/images/3.png"]).classes == ["cat", "dog"]


def test_a_test_folder_beside_one_other_may_be_a_split_or_a_class(tmp_path):
    path = pack(tmp_path / "in", "folder", ["data/1.png", "test/2.png"])
    as_splits, as_classes = answers(path, Scanned).values()
    assert (as_splits.placed, as_classes.classes) == ([("train", None), ("test", None)], ["data", "test"])


@every_form
def test_folders_that_may_be_splits_are_asked_about_in_any_tree(scan, form):
    with pytest.raises(UsageError, match="may be splits or classes"):
        scan(form, ["data/1.png", "test/2.png"])
    assert scan(form, ["bus/1.png", "car/2.png", "train/3.png"]).classes == ["bus", "car", "train"]


def test_splits_inside_classes_are_refused_with_flags_that_work(tmp_path):
    files = [f"{kind}/{split}/{kind}_{split}.png" for kind in ("cat", "dog") for split in ("train", "test")]
    path = pack(tmp_path / "in", "folder", files)
    as_splits, as_classes = answers(path, Scanned).values()
    assert (as_splits.classes, as_splits.files["dog_test.png"][:2]) == (["cat", "dog"], ("test", 1))
    assert len(as_classes.classes) == 4


@every_form
def test_every_file_is_used_or_counted(scan, form):
    others = [
        "a/x.xml",
        "b/y.XML",
        "labels.csv",
        "LICENSE",
        "a/README.roboflow.txt",
        "a/.DS_Store",
        "b/Thumbs.db",
    ]
    found = scan(form, {"a/1.png": PNG, "b/2.png": PNG} | dict.fromkeys(others, b"x"))
    prefix = "" if form == "folder" else f"in.{form}/"
    assert [(unused.kind, unused.count, unused.example) for unused in found.plan.unused] == [
        (".xml file", 2, f"{prefix}a/x.xml"),
        (".csv file", 1, f"{prefix}labels.csv"),
    ]


def test_a_label_file_is_not_unused(tmp_path):
    folder = pack(
        tmp_path / "in", "folder", {"1.png": PNG, "a.csv": b"path,label\n1.png,x\n", "b/a.csv": b""}
    )
    found = Scanned(folder, label_file=folder / "a.csv")
    assert [(unused.count, unused.example) for unused in found.plan.unused] == [(1, "b/a.csv")]


def test_a_long_tail_of_kinds_is_one_line(scan):
    found = scan("folder", {"1.png": PNG} | {f"a.k{number}": b"x" for number in range(40)})
    assert (len(found.plan.unused), sum(found.unused.values())) == (11, 40)


@every_form
def test_a_pattern_that_matches_nothing_is_named(scan, form):
    found = scan(form, ["a/1.png", "b/2.png", "b/2_m.png", "old/3.png"], exclude=["old", "*_m.png", "olde"])
    assert found.keys == ["a/1.png", "b/2.png"]
    assert found.notices == "--exclude olde had no effect: it matches nothing in the input."


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"\xef\xbb\xbfUn caf\xc3\xa9\r\nau lait\r\n", "Un café\nau lait"),
        ("小猫".encode("utf-16"), "小猫"),
        (b"2 cats, 3 dogs, 1 owl in 1984", "2 cats, 3 dogs, 1 owl in 1984"),
        (b"0 0.5 0.5 0.25 1e-2\n1 .1 .2 .3 .4\n", None),
        (b"Car 0.00 0 -1.58 587.01 173.33 614.12 200.12", None),
        (b"377,117,463,117,465,130,378,130,Two words", None),
        (b"a " * 40_000, None),
    ],
    ids=["bom", "utf16", "numbers", "yolo", "kitti", "icdar", "large"],
)
def test_a_text_file_beside_an_image_is_its_caption_or_unused(scan, content, text):
    for form in FORMS[:3]:
        found = scan(form, {"a.png": PNG, "a.txt": content})
        assert found.files["a.png"][2] == text
        is_yolo = content.startswith(b"0 0.5")  # And so used, as annotations.
        assert found.unused == ({} if text or is_yolo else {".txt file": 1})


@pytest.mark.parametrize("form", FORMS[:3])
def test_a_caption_in_a_code_page_is_asked_about(scan, form):
    files = {"a.png": PNG, "a.txt": b"un caf\xe9 au lait"}
    with pytest.raises(UsageError, match="--label_encoding cp1252"):
        scan(form, files)
    assert scan(form, files, label_encoding="cp1252").of("text") == ["un café au lait"]


def test_captions_follow_their_images_across_partitions(tmp_path):
    files = {f"{n}.{ending}": b"no. %d" % n for n in range(1100) for ending in ("png", "txt")}
    for form in ("folder", "zip"):
        source = source_at(pack(tmp_path / "in", form, files))
        assert len(list(source.partitions())) == 2
        captions = {entry.key: entry.fields["text"] for entry in entries_of(source)}
        assert captions == {f"{n}.png": f"no. {n}" for n in range(1100)}


def test_a_changed_caption_makes_another_job(tmp_path):
    job = job_for(pack(tmp_path / "in", "folder", {"a.png": PNG, "a.txt": b"a cat"}), tmp_path / "out")
    before = listing_digest(job)
    (tmp_path / "in/a.txt").write_text("a dog")
    assert listing_digest(job) != before


@every_form
def test_class_files_go_to_the_image_of_their_whole_stem(scan, form):
    files = {f"shot.{n}.png": PNG for n in range(4)} | {f"shot.{n}.cls": b"%d\n" % n for n in range(3)}
    found = scan(form, files | {"b.left.png": PNG, "b.cls": b"7"})
    labels = {name: label for name, (_, label, _) in found.files.items()}
    assert labels == {"shot.0.png": 0, "shot.1.png": 1, "shot.2.png": 2, "b.left.png": 7}
    assert "no label" in found.rejects["shot.3.png"]


def test_the_output_of_img2dataset_keeps_its_captions_classes_and_fields(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    (tmp_path / "in").mkdir()
    for shard in range(2):
        stem = tmp_path / f"in/{shard:05}"
        rows = [
            {"key": f"{shard:05}{n:04}", "caption": f"né {shard} {n}", "width": 8 + n, "error_message": None}
            for n in range(3)
        ]
        with open(f"{stem}.tar", "wb") as file, webdataset.TarWriter(file) as writer:
            for n, row in enumerate(rows):
                writer.write(
                    {"__key__": row["key"], "png": PNG, "txt": row["caption"], "json": row, "cls": n}
                )
        pq.write_table(pa.Table.from_pylist(rows), f"{stem}.parquet")
        stem.with_name(f"{stem.name}_stats.json").write_text('{"count": 3}')
    dataset = converted(tmp_path / "in", tmp_path / "out", keep_columns="width")
    assert [(record.text, record.label, record.columns["width"]) for record in dataset] == [
        (f"né {shard} {n}", n, 8 + n) for shard in range(2) for n in range(3)
    ]
    counts = {unused.kind: unused.count for unused in dataset.manifest.unused}
    assert (counts[".parquet file"], counts[".json file"]) == (2, 2)


def test_the_numbered_folders_of_img2dataset_are_no_classes(scan):
    files = {}
    for shard, number in itertools.product(("00000", "00001"), "01"):
        stem = f"{shard}/{shard}000{number}"
        files |= {f"{stem}.png": PNG, f"{stem}.txt": f"wall {shard} {number}".encode()}
        files |= {f"{stem}.json": b'{"status": "success", "width": 8}', f"{shard}_stats.json": b"{}"}
    found = scan("folder", files)
    assert (found.classes, found.plan.attribute_names) == ([], [])
    assert found.of("text") == ["wall 00000 0", "wall 00000 1", "wall 00001 0", "wall 00001 1"]


@pytest.mark.parametrize("form", FORMS[:3])
def test_an_imagefolder_has_a_table_in_each_split(tmp_path, form):
    files = {
        "set/train/1.png": PNG,
        "set/train/metadata.jsonl": json.dumps({"file_name": "1.png", "text": "one cat"}).encode(),
        "set/test/1.png": PNG,
        "set/test/metadata.csv": b'file_name,text\n1.png,"a dog, asleep"\n',
        "metadata.csv": b"camera,owner\nx,y\n",
    }
    dataset = converted(pack(tmp_path / "in", form, files), tmp_path / "out")
    texts = [[record.text for record in open_dataset(tmp_path / "out", split)] for split in ("train", "test")]
    assert texts == [["one cat"], ["a dog, asleep"]]
    assert [(unused.kind, unused.count) for unused in dataset.manifest.unused] == [(".csv file", 1)]


@every_form
def test_storage_reads_the_files_of_a_tree(tmp_path, form):
    files = {"w/x/1.png": image(1), "w/x/2.png": image(2), "w/notes!/a.xml": b"<a/>" * 300, "w/b.txt": b"b"}
    path = pack(tmp_path / "100%!", form, files)
    source = source_at(path)
    tree = source.tree
    assert {node.path for node in tree.glance() if not node.is_dir} == set(files)
    for name, data in reversed(files.items()):
        assert member_url(f"{path}/{name}") == tree.locate(name)
        assert (storage.read(tree.locate(name)), storage.stat(tree.locate(name)).size) == (data, len(data))
    assert storage.read_range(tree.locate("w/notes!/a.xml"), 1197, 50) == b"a/>"
    assert not storage.exists(tree.locate("w/c.txt"))
    assert samples_of(source)[source.key_of("w/x/2.png")].data == image(2)


@every_form
def test_parts_choose_the_samples_and_their_splits(tmp_path, form):
    names = ["a/1.png", "a/1_mask.png", "b/2.png", "masks/1.png", "plots/3.png"]
    source = source_at(pack(tmp_path / "in", form, dict.fromkeys(names, PNG) | {"a/1.txt": b"a box"}))
    roles = TreeParts({"a": "train", "b": "val"}, ("masks", "a/*_mask.png"), ("a",), has_classes=False)
    found = [
        (entry.key, entry.split, entry.label, entry.fields) for entry in entries_of(source.narrowed(roles))
    ]
    assert found == [("a/1.png", "train", None, None), ("b/2.png", "val", None, None)]


def zip_with_raw_names(path, *names):
    """Python flags every name that is not ASCII as UTF-8, so they are put in afterwards."""
    blanks = [bytes([ord("P") + number]) * len(name) for number, name in enumerate(names)]
    data = pack(path, "zip", [f"{blank.decode()}/{blank[0]}.png" for blank in blanks]).read_bytes()
    for blank, name in zip(blanks, names, strict=True):
        data = data.replace(blank + b"/", name + b"/")
    path.write_bytes(data)
    return path


def test_zip_names_in_utf8_need_no_flag(tmp_path):
    source = source_at(zip_with_raw_names(tmp_path / "a", "crème".encode(), "犬".encode()))
    assert ([entry.label for entry in entries_of(source)], source.notices) == (["crème", "犬"], [])


def test_zip_names_in_a_code_page_are_asked_about_and_stay_in_one_piece(tmp_path):
    names = ["表示された写真", "眠っている猫たち"]  # The second byte of 表 is a backslash.
    path = zip_with_raw_names(tmp_path / "a", *(name.encode("shift_jis") for name in names))
    found = answers(path)
    assert "--label_encoding cp437" in found
    assert names in [each.names for each in found.values()]


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_a_broken_dataset_json_is_refused(scan, form):
    with pytest.raises(UsageError, match=r"dataset\.json"):
        scan(form, {"a/1.png": PNG, "b/2.png": PNG, "dataset.json": b'{"labels": [["a/1.png", 1],]}'})


def test_a_tar_for_each_class_gets_a_pattern_that_works(tmp_path):
    for name in ("n07", "n09"):
        pack(tmp_path / "in" / name, "tar", [f"{name}_1.png", f"{name}_2.png"])
    pattern = source_at(tmp_path / "in").notices[-1].split("'")[1]
    assert converted(tmp_path / "in", tmp_path / "out", label_regex=pattern).classes == ["n07", "n09"]


@pytest.mark.parametrize("name", ["a.npz", "a.rec", "db/data.mdb", "a.tfrec", "a.zip", "a.bin", "cat/1.jpg"])
def test_a_git_lfs_pointer_is_called_one(tmp_path, name):
    write_files(tmp_path, {name: POINTER})
    for path in [tmp_path / name, tmp_path][: 1 if name == "a.bin" else 2]:
        with pytest.raises(UsageError, match="Git LFS pointer.*git lfs pull"):
            source_at(path)


def test_heic_files_count_as_images(scan):
    assert scan("folder", {"a.HEIC": b"x", "b.heif": b"x", "c.hif": b"x"}).keys == [
        "a.HEIC",
        "b.heif",
        "c.hif",
    ]
