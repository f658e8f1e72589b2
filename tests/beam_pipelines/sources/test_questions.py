"""Inputs that do not settle their own meaning, and what each of the choices then gives."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from tests.beam_pipelines.sources.reading import (
    answers,
    image,
    pixels,
    write_hdf5,
    write_lmdb,
    write_recordio,
)
from tests.beam_pipelines.sources.tfrecords.writing import write_examples

GREYS = pixels(0, 6, 8, 8)


def greys_of(found):
    return np.stack(found.of("pixels")).squeeze().tolist()


def test_flattened_matlab_images_may_run_either_way(tmp_path):
    labels, rows = [1, 1, 2, 2, 3, 3], [grey.ravel("F") for grey in GREYS]
    scipy.io.savemat(tmp_path / "a.mat", {"fea": rows, "gnd": np.c_[labels], "note": "text"})
    found = answers(tmp_path / "a.mat")
    by_columns, by_rows = (found[f"--image_dataset fea --image_shape 8,8 --axes {a}"] for a in ("NWH", "NHW"))
    assert (greys_of(by_columns), by_columns.labels) == (GREYS.tolist(), labels)
    assert greys_of(by_rows) == GREYS.transpose(0, 2, 1).tolist()


def test_recordio_vectors_of_zeros_and_ones_may_be_multi_hot(tmp_path):
    vectors = [[1, 0, 1], [0, 1, 1], [0, 0, 1], [1, 1, 0]]
    write_recordio(tmp_path / "a.rec", [(key, vector, image(key)) for key, vector in enumerate(vectors)])
    found = answers(tmp_path / "a.rec")
    assert found["--stored_labels attributes"].labels == [None] * 4
    np.testing.assert_array_equal(found["--stored_labels attributes"].of("attributes"), vectors)
    assert found["--stored_labels classes"].labels == [1, 0, 0, 1]


def test_bare_pixels_in_tfrecords_get_their_shape_and_range_at_once(tf, tmp_path):
    write_examples(tf, tmp_path / "a.tfrecord", [{"image": (grey.ravel() / 255).tolist()} for grey in GREYS])
    found = answers(tmp_path / "a.tfrecord")["--image_shape 8,8 --pixel_range=0,1"]
    assert greys_of(found) == GREYS.tolist()


def test_each_configuration_of_a_repository_is_a_choice(tmp_path):
    for seed, name in enumerate(("cropped", "full")):
        (tmp_path / name).mkdir()
        pq.write_table(pa.table({"image": [image(seed)]}), tmp_path / name / "train-00000-of-00001.parquet")
    assert {flags: found.of("data") for flags, found in answers(tmp_path).items()} == {
        "--exclude ./full": [image(0)],
        "--exclude ./cropped": [image(1)],
    }


def test_a_side_that_the_input_lacks_gets_those_that_it_has(tmp_path):
    write_lmdb(tmp_path / "db", {b"8-00000": image(0), b"16-00000": image(1), b"length": b"1"})
    assert {flags: found.of("data") for flags, found in answers(tmp_path / "db", resolution=4).items()} == {
        "--resolution 8": [image(0)],
        "--resolution 16": [image(1)],
    }


@pytest.mark.parametrize(
    ("labels", "flags", "remedy"),
    [(6, {"axes": "NHWC"}, "--axes NHW"), (5, {}, "--label_dataset none")],
)
def test_what_does_not_fit_an_array_has_a_remedy(tmp_path, labels, flags, remedy):
    path = write_hdf5(tmp_path / "a.h5", {"images": GREYS, "labels": np.arange(labels)})
    assert greys_of(answers(path, **flags)[remedy]) == GREYS.tolist()


def test_a_format_that_the_folder_lacks_can_be_left_to_detection(tmp_path):
    write_recordio(tmp_path / "a.rec", [(0, 3, image())])
    assert answers(tmp_path, input_format="hdf5")["--input_format auto"].labels == [3]
