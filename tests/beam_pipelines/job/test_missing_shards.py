import fnmatch
import io
import random
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_pipelines import UsageError, cli, open_dataset
from beam_pipelines.job.missing_shards import _patterns
from beam_pipelines.questions import split_question
from tests.beam_pipelines.sources.tfrecords.writing import write_examples
from tests.inputs import image_bytes
from tests.outputs import ONE_PROCESS, convert


@pytest.fixture
def shards(tf, tmp_path):
    """Writes shards of one image each, in the format that their names end in."""

    def write(*names):
        for number, name in enumerate(names):
            (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            image = image_bytes(number)
            if path.suffix == ".parquet":
                pq.write_table(pa.table({"image": [image]}), path)
            elif path.suffix == ".npz":
                np.savez(path, images=np.full((1, 8, 8, 3), number, np.uint8))
            elif path.suffix == ".tar":
                with tarfile.open(path, "w") as archive:
                    (member := tarfile.TarInfo(f"{number}.jpg")).size = len(image)
                    archive.addfile(member, io.BytesIO(image))
            else:
                write_examples(tf, path, [{"image": image}])
        return tmp_path / "in"

    return write


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["train-00000-of-00003.parquet", "train-00002-of-00003.parquet"], "train-00001-of-00003.parquet"),
        (["a.tfrecord-00000-of-00003", "a.tfrecord-00001-of-00003"], "a.tfrecord-00002-of-00003"),
        (["data/part_2_of_10.tar", "data/part_10_of_10.tar"], "8 numbered shards.*data/part_1_of_10.tar"),
        (["x-00001-of-00002.npz"], "x-00000-of-00002.npz"),
        (["train-00000-of-00002-0a1b2c3d4e5f6a7b.parquet"], "train-00001-of-00002"),
        (["en/x-0-of-2.parquet", "en/x-1-of-2.parquet", "fr/x-0-of-2.parquet"], "fr/x-1-of-2.parquet"),
        (["x-00000-of-01024.parquet", "x-00517-of-01024.parquet"], "1,022 numbered shards"),
    ],
)
def test_a_gap_is_refused_and_the_choice_converts_the_rest(shards, tmp_path, names, missing):
    with pytest.raises(UsageError, match=missing) as caught:
        convert(folder := shards(*names), out := tmp_path / "out")
    [offered] = split_question(str(caught.value))[1]
    assert cli.run(["convert", f"--input={folder}", f"--output={out}", *ONE_PROCESS, *offered.flags]) == 0
    assert len(open_dataset(out)) == len(names)
    assert "no effect" not in str(open_dataset(out).manifest.notices)


@pytest.mark.parametrize(
    "names",
    [
        ["x-00001-of-00002.parquet", "x-00002-of-00002.parquet"],
        ["x-00000-of-00002-0a1b2c3d4e5f6a7b.parquet", "x-00001-of-00002-7b0a1b2c3d4e5f6a.parquet"],
        ["disk1/x-0-of-2.parquet", "disk2/x-1-of-2.parquet"],
    ],
)
def test_a_whole_series_is_taken(shards, tmp_path, names):
    assert convert(shards(*names), tmp_path / "out").written == 2


@pytest.mark.parametrize(("given", "count"), [("x-0-of-4.parquet", 1), ("x-[01]-of-4.parquet", 2)])
def test_shards_that_the_user_did_not_ask_for_are_not_missed(shards, tmp_path, given, count):
    folder = shards("x-0-of-4.parquet", "x-1-of-4.parquet", "x-3-of-4.parquet")
    assert convert(folder / given, tmp_path / "out").written == count
    with pytest.raises(UsageError, match="x-2-of-4.parquet"):
        convert(folder / "x-*", tmp_path / "all")


def test_a_shard_that_is_there_but_is_something_else_is_missed(shards, tmp_path):
    folder = shards("train-00000-of-00002")
    (folder / "train-00001-of-00002").write_text("<html>Too many requests</html>")
    with pytest.raises(UsageError, match="train-00001-of-00002"):
        convert(folder, tmp_path / "out")
    (folder / "train-00001-of-00002").write_text("")
    assert convert(folder, tmp_path / "out").written == 1


@pytest.mark.parametrize("width", [1, 5])
def test_the_patterns_match_exactly_the_missing_numbers(width):
    numbers = {str(number).zfill(width) for number in range(300)}
    for count in (1, 3, 150, 299):
        present = set(random.Random(count).sample(sorted(numbers), count))
        patterns = _patterns(numbers - present, present)
        assert {n for pattern in patterns for n in fnmatch.filter(numbers, pattern)} == numbers - present
