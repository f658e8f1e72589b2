import os
import pickle
import random

import numpy as np
import pytest

from beam_pipelines.sources import safe_pickle

# {'data': uint8 [[1, 2, 255]], 'labels': [7]} in the opcodes of Python 2, whose strings are bytes.
PYTHON_2 = (
    b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    b"(K\x01K\x01K\x03\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff"
    b"K\x00tb\x89U\x03\x01\x02\xfftbU\x06labels]K\x07au."
)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_data_and_arrays_come_back(protocol):
    grid = np.arange(24).reshape(2, 3, 4)
    arrays = [grid.astype(">f4"), np.asfortranarray(grid), grid.transpose(1, 0, 2), grid > 3, grid[:0]]
    arrays += [np.array(["a", "éb"]), np.array([b"\xff", None], object)]
    plain = {"a": (b"\xff\x00", b"", bytearray(b"x"), {1}, None, 2.5), "n": [np.int64(3), np.bool_(True)]}

    loaded, loaded_plain = safe_pickle.loads(pickle.dumps((arrays, plain), protocol))

    assert loaded_plain == plain
    for got, expected in zip(loaded, arrays, strict=True):
        assert type(got) is np.ndarray
        np.testing.assert_array_equal(got, expected, strict=True)


def test_python_2_strings_are_bytes():
    loaded = safe_pickle.loads(PYTHON_2)
    assert loaded[b"data"].tolist() == pickle.loads(PYTHON_2, encoding="bytes")[b"data"].tolist()
    assert loaded[b"labels"] == [7]


def test_code_is_refused_by_name_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(safe_pickle.RefusedError, match=r"posix\.mkdir"):
        safe_pickle.loads(pickle.dumps([np.array([MakesAFolder()])]))
    assert not (tmp_path / "made").exists()


def test_structured_arrays_are_refused():
    with pytest.raises(safe_pickle.RefusedError, match="type V"):
        safe_pickle.loads(pickle.dumps(np.zeros(1, [("a", "O")])))


def test_damage_gives_a_value_or_a_pickle_error():
    draw = random.Random(0)
    for length in range(len(PYTHON_2)):
        with pytest.raises(safe_pickle.PickleError):
            safe_pickle.loads(PYTHON_2[:length])
    errors = 0
    for _ in range(500):
        data = bytearray(PYTHON_2)
        data[draw.randrange(len(data))] = draw.randrange(256)
        try:
            safe_pickle.loads(bytes(data))
        except safe_pickle.PickleError:
            errors += 1
    assert errors > 250
