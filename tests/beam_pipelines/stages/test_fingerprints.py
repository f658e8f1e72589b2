"""Datasets store fingerprints, so another value for the same sample would make an update convert it again."""

import struct

import numpy as np
import pytest
from google_crc32c import extend as crc32c

from beam_pipelines.stages.fingerprints import _checksum


@pytest.mark.parametrize(
    ("value", "spelled"),
    [
        (["é", 7, None, b"\xff"], b"4'\\xe9'7None\xff"),
        (np.array([[1, 2, 3]], "<f4"), b"2" + b"213" + struct.pack("<3f", 1, 2, 3)),
        (np.array(5, "u1"), b"2" + b"0" + b"\x05"),
        (np.array(["a", ()], object), b"2'a'0"),
    ],
)
def test_a_checksum_is_that_of_the_value_spelled_out(value, spelled):
    assert _checksum(9, "name", value) == crc32c(9, b"2'name'" + spelled)
