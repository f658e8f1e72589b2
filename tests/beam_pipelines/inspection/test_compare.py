import numpy as np
import pytest

from beam_pipelines.inspection.compare import _vector_difference
from tests.beam_pipelines.inspection.datasets import command, damage, make_dataset
from tests.beam_pipelines.inspection.report.planted import encoded, scene
from tests.inputs import class_folders, write_files
from tests.outputs import convert


@pytest.fixture
def files(tmp_path):
    files = class_folders(tmp_path / "in", {"train/cat": 6, "train/dog": 6, "val/cat": 2})
    make_dataset(tmp_path / "in", tmp_path / "a")
    return files


def test_order_shards_and_encoding_of_the_same_pixels_do_not_count(tmp_path, capsys):
    write_files(tmp_path / "in", {f"cat/{n}.png": encoded(scene(n, (8, 8))) for n in range(20)})
    first = make_dataset(tmp_path / "in", tmp_path / "a")
    second = make_dataset(tmp_path / "in", tmp_path / "b", seed=1, num_shards=3, encoding="raw")
    assert command("compare", first, second) == 0
    assert capsys.readouterr().out == "Same: 20 records in both.\n"


def test_names_each_difference_and_compares_labels_by_name(tmp_path, files, capsys):
    (tmp_path / "in/train/dog/000.jpg").unlink()
    write_files(tmp_path / "in", {"train/ant/0.jpg": files["val/cat/000.jpg"]})  # Shifts every class id.
    write_files(tmp_path / "in", {"train/dog/001.jpg": encoded(scene(0, (5, 4)))})
    second = make_dataset(
        tmp_path / "in",
        tmp_path / "b",
        change=lambda sample: sample.replace(label=2) if sample.key == "val/cat/001.jpg" else sample,
    )
    assert command("compare", tmp_path / "a", second) == 1
    assert capsys.readouterr().out.splitlines() == [
        f"Only in {tmp_path}/a: 1 record",
        "  train/dog/000.jpg",
        f"Only in {tmp_path}/b: 1 record",
        "  train/ant/0.jpg",
        "Different label: 1 record",
        "  val/cat/001.jpg: cat -> dog",
        "Different pixels: 1 record",
        "  train/dog/001.jpg: 24x16x3 -> 5x4x3",
        "Different: 13 records in both.",
    ]
    assert command("compare", tmp_path / "a", second, "--ignore", "missing,pixels,label") == 0
    assert command("compare", tmp_path / "a", second, "--ignore", "label", "--splits", "val") == 0


def test_pixel_tolerance_is_the_mean_difference(tmp_path, files, capsys):
    def filled(*levels):
        return lambda sample: sample.replace(data=bytes(levels) * (len(sample.data) // 2))

    first = make_dataset(tmp_path / "in", tmp_path / "b", encoding="raw", change=filled(9, 9))
    second = make_dataset(tmp_path / "in", tmp_path / "c", encoding="raw", change=filled(10, 4))
    assert command("compare", first, second, "--pixel_tolerance", 3) == 0
    assert command("compare", first, second, "--pixel_tolerance", 2.9, "--show", 1) == 1
    assert "by 3 on average, and up to 5\n  and 13 more" in capsys.readouterr().out


def test_views_are_paired_by_number(tmp_path, files, capsys):
    two, three = (
        make_dataset(tmp_path / "in", tmp_path / str(views), ops="random_crop(8)", views=views)
        for views in (2, 3)
    )
    assert command("compare", two, three, "--show", 0) == 1
    assert capsys.readouterr().out == f"Only in {three}: 12 records\nDifferent: 26 records in both.\n"


def test_a_sample_that_changed_splits_is_a_difference(tmp_path, capsys):
    class_folders(tmp_path / "in", {"cat": 4})
    first = make_dataset(tmp_path / "in", tmp_path / "a")
    second = make_dataset(tmp_path / "in", tmp_path / "b", split="train=0.75,test=0.25")
    assert command("compare", first, second) == 1
    assert "Different split: 1 record\n" in capsys.readouterr().out


def test_embeddings_are_compared_within_the_tolerance(tmp_path, files):
    for name, value in (("b", 1.0), ("c", 1.25)):
        teacher = lambda batch, value=value: np.full((len(batch), 4), value, np.float32)  # noqa: E731
        convert(tmp_path / "in", tmp_path / name, teacher=teacher, teacher_size=8)
    assert command("compare", tmp_path / "b", tmp_path / "c", "--embedding_tolerance", 0.25) == 0
    assert command("compare", tmp_path / "b", tmp_path / "c", "--embedding_tolerance", 0.2) == 1
    assert command("compare", tmp_path / "a", tmp_path / "b", "--embedding_tolerance", 9) == 1


def test_nan_equals_only_nan():
    vector = np.array([np.nan, np.inf])
    assert not _vector_difference(vector, vector.copy(), 0)
    assert _vector_difference(vector, np.array([0, np.inf]), 1e9)


def test_trouble_is_status_2(tmp_path, files):
    second = make_dataset(tmp_path / "in", tmp_path / "b")
    assert command("compare", tmp_path / "a", tmp_path / "in") == 2
    assert command("compare", tmp_path / "a", second, "--splits", "test") == 2
    assert command("compare", tmp_path / "a", second, "--pixel_tolerance", "nan") == 2
    damage(second, files["val/cat/000.jpg"])
    assert command("compare", tmp_path / "a", second) == 2
    next(second.glob("train-*")).unlink()
    assert command("compare", tmp_path / "a", second) == 2
