"""Numbers that are stored unchanged, read as fenwicks reads them."""

import numpy as np
import pytest

from beam_pipelines import cli, from_arrays, from_function, open_dataset
from beam_pipelines.errors import UsageError
from tests.beam_pipelines.layouts.datasets import write
from tests.beam_pipelines.layouts.test_tensorflow_readers import parsed
from tests.outputs import convert


def numbers(*shape):
    values = np.random.default_rng(0).normal(0, 1000, (6, *shape)).astype(np.float32)
    values.flat[:2] = np.nan, -np.inf
    return values


@pytest.mark.parametrize("shape", [(7,), (5, 3), (2, 5, 7), (2, 3, 4, 5)])
def test_an_array_of_any_shape_keeps_its_numbers(tf, tmp_path, shape):
    np.savez(tmp_path / "in.npz", x=(values := numbers(*shape)), y=np.arange(6) % 2)
    folder = write(tmp_path / "in.npz", tmp_path / "out", "floats", encoding="float32")
    found = parsed(tf, folder / "train-*", image=([values[0].size], tf.float32), label=tf.int64)
    np.testing.assert_array_equal(found["image"], values.reshape(6, -1))
    assert found["label"] == [0, 1] * 3
    again = write(folder, tmp_path / "again", "floats", encoding="float32", num_shards=2)
    np.testing.assert_array_equal([record.numbers() for record in open_dataset(again)], values, strict=True)
    assert cli.run(["verify", "--decode", str(again)]) == 0


def test_an_extractor_and_an_array_in_memory_give_their_numbers(tmp_path):
    values = numbers(4, 9)
    sources = from_function(lambda row: values[row], range(6)), from_arrays(values, keep_numbers=True)
    for name, source in zip("ab", sources, strict=True):
        convert(source, tmp_path / name, layout="floats", encoding="float32", order="source")
        np.testing.assert_array_equal([record.numbers() for record in open_dataset(tmp_path / name)], values)


def test_numbers_are_never_taken_for_pixels(tmp_path):
    folder = write(from_arrays(numbers(4, 4, 3), keep_numbers=True), tmp_path, "floats", encoding="float32")
    with pytest.raises(UsageError, match="holds numbers, not an image"):
        open_dataset(folder)[0].pixels()


def test_arrays_of_several_shapes_are_refused(tmp_path):
    with pytest.raises(UsageError, match="one shape.* Pad or cut the arrays"):
        write(from_function(np.ones, [3, 4]), tmp_path, "floats", encoding="float32")
