"""Columns, against TensorFlow's own protocol buffers."""

import json

import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.format.example import example, parse_example
from beam_pipelines.format.schema import (
    cells_of,
    from_features,
    from_plain,
    merge_schemas,
    to_features,
    to_plain,
)

# A value, its column, and the list that TensorFlow finds.
VALUES = [
    (-(2**63), "int64", "int64_list", [-(2**63)]),
    (np.uint64(2**63 - 1), "int64", "int64_list", [2**63 - 1]),
    (True, "int64", "int64_list", [1]),
    (0.25, "float", "float_list", [0.25]),
    (float("inf"), "float", "float_list", [float("inf")]),
    (np.array(0.5), "float", "float_list", [0.5]),
    ("", "text", "bytes_list", [b""]),
    ("é\udcff", "text", "bytes_list", [b"\xc3\xa9\xff"]),
    (b"\0\xff\0", "bytes", "bytes_list", [b"\0\xff\0"]),
    ([2**63 - 1, -1], "int64[n]", "int64_list", [2**63 - 1, -1]),
    ([1, 0.5], "float[n]", "float_list", [1, 0.5]),
    ([[1, 2], [3, 4]], "int64[n, 2]", "int64_list", [1, 2, 3, 4]),
    (np.float16([[1, 2], [3, 4]]).T, "float[n, 2]", "float_list", [1, 3, 2, 4]),
    (np.zeros((0, 4), np.float32), "float[n, 4]", "float_list", []),
    (np.zeros(0, np.int64), "int64[n]", "int64_list", []),
    (["a", ""], "text[n]", "bytes_list", [b"a", b""]),
    (np.array(["a", "bc"]), "text[n]", "bytes_list", [b"a", b"bc"]),
    ([b"a\0", b""], "bytes[n]", "bytes_list", [b"a\0", b""]),
]


def read_back(schema, columns):
    """Through an Example, and through JSON."""
    yield from_features(schema, parse_example(example(*to_features(columns))))
    yield from_plain(schema, json.loads(json.dumps(to_plain(columns))))


@pytest.mark.parametrize(("value", "described", "kind", "items"), VALUES, ids=lambda each: ascii(each)[:20])
def test_a_value_reaches_tensorflow_and_comes_back(tf, value, described, kind, items):
    [(column, _)] = cells_of({"a": value})
    assert str(column) == described
    feature = tf.train.Example.FromString(example(*to_features({"a": value}))).features.feature["a"]
    assert (feature.WhichOneof("kind"), list(getattr(feature, kind).value)) == (kind, items)
    for found in read_back([column], {"a": value}):
        assert np.shape(found["a"]) == np.shape(value)
        assert np.array(found["a"], object).tolist() == np.array(value, object).tolist()


@pytest.mark.parametrize("empty", [[], (), np.array([]), np.zeros((0, 0, 3))])
def test_an_empty_list_fits_any_list_and_a_blank_is_absent(empty):
    schema = [Column("boxes", "float", (-1, 4)), Column("tags", "text", (-1,)), Column("age", "int64")]
    columns = {"boxes": empty, "tags": empty, "age": None}
    assert cells_of(columns) == []
    for found in read_back(schema, columns):
        assert (found.keys(), found["boxes"].shape, found["tags"]) == ({"boxes", "tags"}, (0, 4), [])


def test_names_that_are_taken_stay_apart():
    columns = {"label": 1, "column/label": 2, "image_raw": 3, "image/format": 4}
    assert parse_example(example(*to_features(columns, {"image/format"}))) == {
        "column/label": [1],
        "column/column/label": [2],
        "column/image_raw": [3],
        "column/image/format": [4],
    }
    assert list(read_back([column for column, _ in cells_of(columns)], columns)) == [columns, columns]


def test_half_of_a_surrogate_pair_is_spelled_out():
    assert parse_example(example(*to_features({"a": "cut \ud83d"}))) == {"a": [b"cut \\ud83d"]}


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (2**63, "does not fit in 64 bits"),
        (-(2**63) - 1, "does not fit in 64 bits"),
        ([-1, 2**63], "does not fit in 64 bits"),
        ([10**30], "does not fit in 64 bits"),
        (np.uint64([2**63]), "does not fit in 64 bits"),
        (1e300, "too large for float32"),
        ([1, -1e300], "too large for float32"),
        ([1, "a"], "differ in type"),
        ([1, None], "are blank"),
        ([[1], [1, 2]], "in length"),
        ([np.zeros((2, 2)), np.zeros((2, 3))], "in length"),
        ({"a": 1}, "a dict"),
        (np.zeros(2, complex), "a complex128"),
    ],
)
def test_what_cannot_be_stored_is_refused_in_words(value, reason):
    with pytest.raises(UsageError, match=f"The column 'odd' holds .*{reason}"):
        cells_of({"odd": value})


def test_schemas_merge_with_the_declared_first_and_refuse_two_types():
    a, b = Column("a", "int64"), Column("b", "float", (3,))
    assert merge_schemas([b], {a, Column("b", "float", (-1,))}) == [b, a]
    with pytest.raises(UsageError, match="'a' is int64 in some samples and text in others"):
        merge_schemas([a], [Column("a", "text")])
