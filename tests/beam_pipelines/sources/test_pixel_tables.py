import gzip

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from tests.beam_pipelines.sources.reading import Planned
from tests.outputs import convert, rejects

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 28, 28), np.uint8)
LABELS = [3, 1, 4, 1, 5, 9]


def cells(image, delimiter=","):
    return delimiter.join(map(str, image.ravel()))


FORMS = {
    "kaggle": ["label," + ",".join(f"pixel{n}" for n in range(784))]
    + [f"{label},{cells(image)}" for label, image in zip(LABELS, PIXELS, strict=True)],
    "label last": [f"{cells(image)},{label}" for label, image in zip(LABELS, PIXELS, strict=True)],
    "one cell": ["emotion,pixels"]
    + [f'{label},"{cells(image, " ")}"' for label, image in zip(LABELS, PIXELS, strict=True)],
}


@pytest.mark.parametrize("saved", ["plain", "windows", "gzip"])
@pytest.mark.parametrize("form", FORMS)
def test_each_row_is_an_image_with_its_label(tmp_path, form, saved):
    data = (
        "\r\n".join(FORMS[form]).encode("utf-8-sig")
        if saved == "windows"
        else "\n".join(FORMS[form]).encode()
    )
    path = tmp_path / ("in.csv.gz" if saved == "gzip" else "in.csv")
    path.write_bytes(gzip.compress(data) if saved == "gzip" else data)
    convert(path, tmp_path / "out", order="source")
    dataset = open_dataset(tmp_path / "out")
    assert [record.label for record in dataset] == LABELS
    np.testing.assert_array_equal([record.pixels()[..., 0] for record in dataset], PIXELS)


def test_cells_beside_the_pixels_are_read_as_in_any_table(tmp_path):
    beside = ['2,"1,234.5"', "NA,7", "10,NA"]
    rows = [f"{own},{cells(image)}" for own, image in zip(beside, PIXELS, strict=False)]
    (tmp_path / "in.csv").write_text("\n".join([FORMS["kaggle"][0].replace("label", "label,mass"), *rows]))
    found = Planned(tmp_path / "in.csv")
    assert (found.labels, list(found.rejects)) == ([2, 10], ["1"])
    np.testing.assert_array_equal(found.of("attributes"), [[1234.5], [np.nan]])


def test_fer2013_has_its_splits_and_a_short_row_is_one_reject(tmp_path):
    usages = ["Training"] * 3 + ["PublicTest", "PrivateTest", "Training"]
    rows = [f"0,{cells(image, ' ')},{usage}" for image, usage in zip(PIXELS, usages, strict=True)]
    (tmp_path / "in.csv").write_text("\n".join(["emotion,pixels,Usage", *rows, "0,1 2 3,Training"]))
    manifest = convert(tmp_path / "in.csv", tmp_path / "out")
    assert {name: split.records for name, split in manifest.splits.items()} == {
        "train": 4,
        "validation": 1,
        "test": 1,
    }
    assert rejects(tmp_path / "out") == {"6": "the row does not hold 784 numbers"}


def test_a_shape_that_is_no_square_is_asked_for(tmp_path):
    (tmp_path / "in.csv").write_text("\n".join(cells(image[:7, :10]) for image in PIXELS))
    with pytest.raises(UsageError, match="--image_shape"):
        convert(tmp_path / "in.csv", tmp_path / "out")
    convert(tmp_path / "in.csv", tmp_path / "out", image_shape="7,10")
    np.testing.assert_array_equal(open_dataset(tmp_path / "out")["2"].pixels()[..., 0], PIXELS[2, :7, :10])
