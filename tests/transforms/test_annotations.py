import io

import numpy as np
import pytest
from PIL import Image

from transforms.annotations import (
    BOX,
    OBJECT_MASKS,
    has_annotations,
    mask_from_png,
    mask_to_png,
    select_objects,
)
from transforms.errors import BadImage


def saved(image, **settings):
    file = io.BytesIO()
    image.save(file, "PNG", **settings)
    return file.getvalue()


@pytest.mark.parametrize(
    ("dtype", "highest", "mode"),
    [(bool, 1, "L"), (np.uint8, 255, "L"), (np.int64, 9, "L"), (np.uint16, 9, "I;16"), (int, 65_535, "I;16")],
)
def test_a_mask_keeps_its_values(dtype, highest, mode):
    mask = np.array([[0, 1, highest], [highest, 0, 0]], dtype)
    image = Image.open(io.BytesIO(mask_to_png(mask)))
    assert image.mode == mode
    assert np.asarray(image).tolist() == mask_from_png(mask_to_png(mask)).tolist() == mask.tolist()


def test_a_palette_gives_its_indices_and_one_bit_gives_ones():
    indices = np.array([[0, 1, 3]], np.uint8)
    image = Image.fromarray(indices)
    image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    assert mask_from_png(saved(image, bits=2)).tolist() == [[0, 1, 3]]
    assert mask_from_png(saved(Image.fromarray(indices > 0))).tolist() == [[0, 1, 1]]


def test_what_is_no_mask_is_refused():
    for data in (b"", saved(Image.new("RGB", (2, 2))), mask_to_png(np.eye(50, dtype=bool))[:60]):
        with pytest.raises(BadImage):
            mask_from_png(data)
    for mask in (np.full((2, 2), -1), np.full((2, 2), 0.5), np.zeros((2, 2, 3), np.uint8)):
        with pytest.raises(BadImage):
            mask_to_png(mask)


def test_objects_are_selected_in_every_column_of_theirs():
    columns = {BOX: np.arange(12.0).reshape(3, 4), OBJECT_MASKS: [b"a", b"b", b"c"], "ages": [1, 2, 3]}
    for keep in ([0, 2], np.array([True, False, True])):
        kept = select_objects(columns, keep)
        assert (kept[BOX][:, 0].tolist(), kept[OBJECT_MASKS], kept["ages"]) == (
            [0, 8],
            [b"a", b"c"],
            [1, 2, 3],
        )
    assert select_objects(columns, [])[BOX].shape == (0, 4)
    assert has_annotations(columns) and not has_annotations({"mask": "worn"})
