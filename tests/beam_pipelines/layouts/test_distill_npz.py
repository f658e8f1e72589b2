from pathlib import Path

import numpy as np

from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.reading.verify import find_damage
from tests.beam_pipelines.layouts.datasets import TRAIN, Packed, write
from tests.inputs import class_folders, image_bytes


def test_embeddings_stand_beside_paths_in_bytes(tmp_path):
    with np.load(write(Packed(embeddings=np.float32), tmp_path, "distill_npz") / "train.npz") as arrays:
        assert arrays["embeddings"].dtype == np.float32
        assert arrays["embeddings"].tolist() == [[number, 1, 2] for number in TRAIN]
        assert arrays["image_classes"].tolist() == [number % 3 for number in TRAIN]
        images = [Path(name.decode()).read_bytes() for name in arrays["image_names"]]
    assert images == [Packed().image(number) for number in TRAIN]


def test_without_embeddings_it_is_an_index_of_exactly_two_arrays(tmp_path):
    files = class_folders(tmp_path / "in", {"é": 1, "ñandú": 2})
    with np.load(write(tmp_path / "in", tmp_path / "out", "distill_npz") / "train.npz") as arrays:
        assert {name: array.tolist() for name, array in arrays.items()} == {
            "image_names": [str(tmp_path / "in" / name) for name in files],
            "image_classes": [0, 1, 1],
        }


def test_verify_watches_the_inputs_files_and_overwrite_leaves_them(tmp_path):
    files = class_folders(tmp_path / "in", {"a": 1, "b": 1})
    root = str(write(tmp_path / "in", tmp_path / "out", "distill_npz"))
    (tmp_path / "in/b/000.jpg").write_bytes(image_bytes(9))
    expected = f"train.npz: record 1: its image {tmp_path}/in/b/000.jpg has changed"
    assert list(find_damage(root, read_manifest(root))) == [expected]
    write(Packed(), root, "default", overwrite=True)
    assert all((tmp_path / "in" / name).exists() for name in files)
