"""Nothing that a job writes or prints names the user's folders, passwords or signatures."""

import io
import json
import shutil

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from beam_pipelines import UsageError, cli, from_function, from_paths, open_dataset
from beam_pipelines.format.privacy import cleaner, marked, public_key, public_names, unmarked
from beam_pipelines.layouts import LAYOUTS
from beam_pipelines.wording import without_secrets
from tests.beam_pipelines.sources.reading import write_lmdb
from tests.beam_pipelines.sources.tfrecords.writing import write_examples
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import ONE_PROCESS, contents, convert, rejects
from transforms import Sample


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "Ada Lovelace" / "secret project"
    class_folders(folder / "photos", {"cat": 3, "dog": 3}, size=(16, 16))
    return folder


def leaks(folder, *words):
    words = [word.encode() for word in words or ("Lovelace", "secret project", "pytest-of")]
    return [name for name, data in contents(folder).items() if any(word in data for word in words)]


def keys(folder):
    return sorted(record.key for record in open_dataset(folder))


def test_a_job_that_is_given_many_paths_publishes_none_and_runs_again(home, tmp_path, monkeypatch, capsys):
    rows = [f"{home}/photos/{name}/00{n}.jpg,{name}" for name in ("cat", "dog") for n in range(3)]
    step = "def step(s):\n    return s.rejected(f'no {__file__}') if s.key == 'cat/000.jpg' else s\n"
    files = {
        "labels.csv": "\n".join(["file,label", *rows, "/home/Lovelace/old/cat/9.jpg,cat"]),
        "classes.txt": "dog\ncat\n",
        "drop.txt": "dog/000.jpg\nnone.jpg\n",
        "mine.py": f"{step}def mean(batch):\n    return batch.mean((1, 2))\n",
        "photos/notes.json": "{}",
    }
    write_files(home, {name: text.encode() for name, text in files.items()})
    out = tmp_path / "shared" / "out"
    flags = {"label_file": "labels.csv", "class_file": "classes.txt", "drop": "drop.txt"}
    flags |= {"step": "mine.py:step", "teacher": "mine.py:mean"}
    flags = {name: f"{home}/{value}" for name, value in flags.items()}
    first = convert(home / "photos", out, **flags)
    assert rejects(out)["cat/000.jpg"] == "no mine.py" and "cat/9.jpg" in rejects(out)
    assert cli.run(["report", str(out), f"--output={out.parent}/report.html", *ONE_PROCESS]) == 0
    assert leaks(out.parent) == []
    assert convert(home / "photos", out, **flags) == first

    monkeypatch.chdir("/")
    capsys.readouterr()
    assert cli.run(["info", str(shutil.copytree(out, tmp_path / "copy")), "--config"]) == 0
    (tmp_path / "job.yaml").write_text(capsys.readouterr().out)
    convert(None, tmp_path / "again", config=tmp_path / "job.yaml")
    assert contents(tmp_path / "again") == contents(out)

    write_files(home, {"drop.txt": b"dog/001.jpg"})
    assert convert(None, out, config=tmp_path / "job.yaml", update=True).updated
    assert "dog/000.jpg" in keys(out) and leaks(out) == []


def test_on_a_machine_without_the_folder_the_job_starts_from_the_working_folder(home, tmp_path, capsys):
    convert(home / "photos", tmp_path / "out")
    home.rename(tmp_path / "elsewhere")
    assert cli.run(["info", str(tmp_path / "out"), "--config"]) == 0
    printed = capsys.readouterr()
    assert yaml.safe_load(printed.out) == {"input": ["photos"]}
    assert "The folder of photos is not on this machine" in printed.err


@pytest.mark.parametrize("layout", sorted(set(LAYOUTS) - {"object_detection"}))
def test_only_the_layouts_that_say_so_hold_absolute_paths(home, layout):
    teacher = {"teacher": lambda batch: batch.mean((1, 2))} if layout == "distill" else {}
    manifest = convert(home / "photos", home / "out", layout=layout, **teacher)
    says_so = any("absolute path" in notice for notice in manifest.notices)
    assert bool(leaks(home / "out")) == says_so == layout.startswith("distill")


def test_annotations_that_the_job_finds_are_named_from_the_input(home):
    box = "<bndbox><xmin>2</xmin><ymin>4</ymin><xmax>12</xmax><ymax>10</ymax></bndbox>"
    voc = f"<annotation><object><name>kite</name>{box}</object></annotation>"
    write_files(home, {"scenes/a.jpg": image_bytes(0), "scenes/a.xml": voc.encode()})
    manifest = convert(home / "scenes", home / "out", layout="object_detection")
    assert leaks(home / "out") == [] and any("scenes" in notice for notice in manifest.notices)


def test_a_password_is_neither_stored_nor_printed(tmp_path, capsys):
    stored, url = io.BytesIO(), "memory://ada:hush@host/a.npz"
    np.savez(stored, images=np.linspace(0, 1, 576).reshape(3, 8, 8, 3))
    fsspec.filesystem("memory").pipe(url, stored.getvalue())
    assert cli.run(["convert", f"--input={url}", f"--output={tmp_path}", *ONE_PROCESS]) == 0
    assert leaks(tmp_path, "hush") == [] and leaks(tmp_path, "memory://host/a.npz") == ["manifest.json"]
    assert cli.run(["convert", f"--input={url}x?sig=hush", f"--output={tmp_path}"]) == 2
    assert "hush" not in str(capsys.readouterr())
    with pytest.raises(UsageError, match="memory://host/a.npzx") as caught:
        convert(f"{url}x", tmp_path)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("kind", ["parquet", "tfrecord", "lmdb"])
def test_keys_that_an_input_states_lose_their_folders(tf, tmp_path, kind):
    images = {f"/home/Lovelace/data/cat/{n}.jpg": image_bytes(n) for n in range(2)}
    path = tmp_path / f"in.{kind}"
    if kind == "parquet":
        pq.write_table(pa.table({"image": [{"bytes": d, "path": k} for k, d in images.items()]}), path)
    elif kind == "tfrecord":
        write_examples(tf, path, [{"image": d, "image/filename": k.encode()} for k, d in images.items()])
    else:
        write_lmdb(path, {key.encode(): data for key, data in images.items()})
    convert(path, tmp_path / "out")
    assert keys(tmp_path / "out") == ["cat/0.jpg", "cat/1.jpg"] and leaks(tmp_path / "out") == []


def test_paths_from_several_places_keep_one_folder_each(home, tmp_path):
    fsspec.filesystem("memory").pipe(url := "memory://ada:hush@host/more/a.jpg", image_bytes(1))
    convert(from_paths([home / "photos/cat/000.jpg", home / "photos/dog/000.jpg", url]), tmp_path / "out")
    assert keys(tmp_path / "out") == ["more/a.jpg", "photos/cat/000.jpg", "photos/dog/000.jpg"]


def test_captions_and_class_names_stay_as_they_are(home):
    text = f"see {home}/photos and http://a:b@c/d?e=f"
    convert(from_function(lambda n: Sample("", image_bytes(n), text=text), [0], ["/m/01g317"]), home / "out")
    assert open_dataset(home / "out")[0].text == text
    assert json.loads((home / "out/manifest.json").read_text())["classes"] == ["/m/01g317"]


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("Read https://me:p@ss@host/a.zip?X-Amz-Signature=1%2F&b=2.", "Read https://host/a.zip."),
        ("url='https://token@host/a?sig=x', code 403", "url='https://host/a', code 403"),
        ("(ftp://me:hush@host/a) and sftp://me:hush@other/b", "(ftp://host/a) and sftp://other/b"),
        ("https://host/a?download=1&token=x", "https://host/a"),
        ("https://host/jobs/1?project=mine.", None),
        ("abfs://container@account/a s3://b/a?.csv hf://datasets/a/b@main", None),
    ],
)
def test_urls_lose_their_secrets_and_nothing_else(text, clean):
    assert without_secrets(text) == (clean or text)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (
            "{home}/photos/cat/000.jpg is in {home}/photos.",
            "photos/cat/000.jpg is in photos.",
        ),
        ("[Errno 2] No such file: '{home.parent}/gone.txt'", "[Errno 2] No such file: 'gone.txt'"),
        ("Only the top of {home.parent}/gone/for/ever.txt exists", "Only the top of ever.txt exists"),
        ("It names /Users/ada/faces/1.jpg and C:\\Users\\Ada L\\2.jpg", "It names 1.jpg and 2.jpg"),
        ("Give --label_regex '([^/.]+)[^/]*/[^/]*$' or --exclude '*/masks/*', and/or 1 / 2", None),
        ("Reading gs://bucket/folder/a.zip/cat/1.jpg", None),
    ],
)
def test_prose_loses_folders_and_nothing_else(home, text, clean):
    assert cleaner({"input": [f"train={home}/photos"]})(text.format(home=home)) == (clean or text)


@pytest.mark.parametrize("flags", ["val={}/photos", "--masks '{}/photos/*_m.png' --drop '{}/a'", "{}/net,0"])
def test_marks_give_the_folders_back(home, flags):
    flags = flags.replace("{}", str(home))
    assert "Lovelace" not in marked(flags) and unmarked(marked(flags)) == flags


@pytest.mark.parametrize(
    ("key", "public"),
    [
        ("00000007_/home/ada/cat/1.jpg", "00000007_cat/1.jpg"),
        ("C:\\Users\\ada\\cat\\1.jpg", "cat/1.jpg"),
        ("https://host/1.jpg?Signature=x", "https://host/1.jpg"),
        ("train/cat/big/1.jpg", "train/cat/big/1.jpg"),
    ],
)
def test_only_a_private_key_changes(key, public):
    assert public_key(key) == public


def test_names_that_share_no_folder_do_not_start_at_the_root():
    assert public_names(["/home/ada/a/images", "/mnt/disk/b/images"]) == ["a/images", "b/images"]
    assert public_names(["/home/ada/a/x/images", "/home/ada/b/images"]) == ["a/x/images", "b/images"]
    assert public_names(["gs://one/a/images", "gs://two/images"]) == ["a/images", "two/images"]
