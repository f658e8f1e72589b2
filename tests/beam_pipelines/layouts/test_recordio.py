"""insightface's files, against MXNet."""

import json
import subprocess

import pytest

from beam_pipelines import open_dataset
from beam_pipelines.errors import UsageError
from beam_pipelines.format.recordio import MAGIC
from tests.beam_pipelines.layouts.datasets import TRAIN, Packed, pixels, write
from tests.inputs import Listed

READ = """
import json, sys, numpy
numpy.bool = bool  # MXNet 1.9.1 uses this alias, which NumPy 1.24 removed.
import mxnet

reader, found = mxnet.recordio.MXIndexedRecordIO(sys.argv[1] + ".idx", sys.argv[1] + ".rec", "r"), {}
for key in reversed(reader.keys):
    header, image = mxnet.recordio.unpack(reader.read_idx(key))
    found[key] = header.flag, header.label, image.hex(), mxnet.image.imdecode(image).shape
print(json.dumps([found[key] for key in range(len(found))]))
"""


class WithMagic(Packed):
    """JPEGs with a comment that holds the magic number, several times and at every alignment."""

    def image(self, number):
        comment = b"x" * (number // 2 % 4) + MAGIC * (number % 3) + b"y" * number
        data = super().image(number)
        return data[:2] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment + data[2:]


def test_mxnet_reads_every_record_by_its_key(mxnet_python, tmp_path):
    write(source := WithMagic(), tmp_path, "recordio", keep_metadata=True)
    found = json.loads(subprocess.check_output([mxnet_python, "-c", READ, tmp_path / "train"], timeout=200))
    assert found == [[0, number % 3, source.image(number).hex(), [16, 16, 3]] for number in TRAIN]


def test_records_that_were_cut_come_back_whole_with_or_without_the_manifest(tmp_path):
    folder = write(source := WithMagic(), tmp_path / "out", "recordio", keep_metadata=True)
    plain = write(folder / "train.rec", tmp_path / "again", "default", keep_metadata=True)
    expected = [(number % 3, source.image(number)) for number in TRAIN]
    assert (
        (folder / "train.rec").read_bytes().count(MAGIC + bytes([0, 0, 0, 2 << 5]))
    )  # An empty middle part.
    for each in (folder, plain):
        assert [(record.label, record.image) for record in open_dataset(each)] == expected


def test_property_has_the_classes_height_and_width(tmp_path):
    write(Listed([("a", 0), ("b", 4)]), tmp_path, "recordio")
    assert pixels(open_dataset(tmp_path)[0].image).shape == (16, 24, 3)
    assert (tmp_path / "property").read_text() == "5,16,24\n"


def test_a_label_that_float32_would_round_is_refused(tmp_path):
    with pytest.raises(UsageError, match="exact only up to 16,777,216"):
        write(Listed([("a", 2**24 + 1)]), tmp_path, "recordio")
