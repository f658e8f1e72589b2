import gc
import io
import os
import pickle

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import convert_dataset
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.sources.python import from_arrays, from_function, from_paths
from tests.beam_pipelines.sources.reading import entries_of, image, make_files, pixels, samples_of
from tests.outputs import convert, rejects, tf_records
from transforms.sample import Sample

IMAGES = pixels(0, 5, 8, 6, 3)


def written(tf, folder, split="train"):
    """The label and the pixels of each key."""
    return {
        record["key"]: (record.get("label"), np.asarray(Image.open(io.BytesIO(record["image"]))).tolist())
        for record in tf_records(tf, folder, split)
    }


def test_arrays_reach_other_processes_and_share_one_class_list(tmp_path, tf):
    sources = {
        "train": from_arrays(IMAGES[:3] / 255, ["dog", "cat", "dog"]),
        "val": from_function(lambda row: IMAGES[row], [3], ["dog"]),
    }
    convert_dataset(sources, tmp_path, beam_args=["--direct_num_workers=2"])
    assert sorted(written(tf, tmp_path).values()) == sorted(zip([1, 0, 1], IMAGES[:3].tolist(), strict=True))
    assert list(written(tf, tmp_path, "val").values()) == [(1, IMAGES[3].tolist())]


def test_array_keywords_mean_what_the_flags_do():
    flat = IMAGES.transpose(0, 3, 1, 2).reshape(5, -1) * 2.0
    source = from_arrays(flat, image_shape=(3, 8, 6), pixel_range=(0, 510))
    np.testing.assert_array_equal([sample.pixels for sample in samples_of(source).values()], IMAGES)


@pytest.mark.parametrize(
    "make",
    [
        lambda last: from_arrays(np.concatenate([IMAGES, IMAGES[:1] + last])),
        lambda last: from_arrays(IMAGES, [0, 0, 0, 0, last]),
        lambda last: from_function(image, [0, last]),
        lambda last: from_function(lambda seed: image(seed + last), [0, 1]),
    ],
)
def test_equal_content_is_the_same_job_and_other_content_is_not(tmp_path, make):
    assert convert(make(1), tmp_path) == convert(make(1), tmp_path)
    with pytest.raises(UsageError, match="--overwrite"):
        convert(make(2), tmp_path)


def test_paths_are_keyed_below_their_folder_and_watched(tmp_path, tf):
    make_files(tmp_path, "in/a/1.png", "in/ab/2.png")
    paths = [tmp_path / "in" / name for name in ("a/1.png", "ab/2.png", "ab/gone.png")]
    convert(from_paths(paths, np.array([5, 2, 0])), tmp_path / "out")
    found = {record["key"]: (record["label"], record["image"]) for record in tf_records(tf, tmp_path / "out")}
    assert found == {"a/1.png": (5, image(0)), "ab/2.png": (2, image(1))}
    assert list(rejects(tmp_path / "out")) == ["ab/gone.png"]
    paths[0].write_bytes(image(3))
    with pytest.raises(UsageError, match="--overwrite"):
        convert(from_paths(paths, np.array([5, 2, 0])), tmp_path / "out")


def test_a_function_may_give_bytes_pixels_a_reject_or_nothing(tmp_path, tf):
    results = [image(0), IMAGES[0], Image.fromarray(IMAGES[1]), Sample("").rejected("blurred"), None]
    manifest = convert(from_function(results.__getitem__, range(5)), tmp_path)
    found = written(tf, tmp_path)
    assert [found[key][1] for key in "12"] == IMAGES[:2].tolist()
    assert (len(found), manifest.filtered, rejects(tmp_path)) == (3, 1, {"3": "blurred"})


def test_what_travels_is_small_and_the_spill_goes_with_its_maker():
    source = from_function(str, range(50_000), range(50_000))
    others = from_arrays(pixels(0, 500, 32, 32)), from_paths(f"/a/{number}.png" for number in range(5000))
    assert all(len(pickle.dumps(each)) < 3000 for each in (source, *others))
    copy, path = pickle.loads(pickle.dumps(source)), source.spill.path
    assert [(entry.key, entry.label) for entry in entries_of(copy)] == [(str(n), n) for n in range(50_000)]
    del copy
    gc.collect()
    assert os.path.exists(path)
    del source
    gc.collect()
    assert not os.path.exists(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_arrays([IMAGES[0], IMAGES[0, 1:]]), "use from_function"),
        (lambda: from_arrays(IMAGES, [1]), "one label for each of the 5"),
        (lambda: from_paths("photos"), "a list of paths"),
        (lambda: from_paths(["a.png"], [1, 2]), "1 items and 2 labels"),
        (lambda: from_paths(["a.png"], [0.5]), "neither a whole number nor a name"),
        (lambda: from_function(str, [lambda: 0]), "picklable"),
        (lambda: convert_dataset({"train": 3}, "out"), "expected a path or a Source"),
        (lambda: samples_of(from_function(str, [1])), "got str for item 0"),
    ],
)
def test_a_mistake_is_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()


class Greys(Source):
    def partitions(self):
        return [0, 100]

    def scan(self, partition):
        for level in (partition, partition + 1):
            yield Entry(f"grey{level}", label="light" if partition else "dark", offset=level)

    def read(self, partition, entries):
        for entry in entries:
            yield Sample.from_pixels(entry.key, np.full((1, 2), entry.offset, np.uint8))


def test_a_source_of_ones_own(tmp_path, tf):
    assert list(convert(Greys(), tmp_path).classes) == ["dark", "light"]
    assert written(tf, tmp_path) == {f"grey{n}": (n // 100, [[n, n]]) for n in (0, 1, 100, 101)}
