import pytest

from beam_pipelines import open_dataset
from benchmarks.race import BenchmarkError
from tests.inputs import class_folders
from tests.outputs import convert


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_only_pipelines_that_give_the_same_samples_are_timed(tmp_path, encoding):
    from benchmarks import loader

    class_folders(tmp_path / "in", {"a": 5, "b": 4})
    convert(tmp_path / "in", tmp_path / "out", encoding=encoding, num_shards=2)
    dataset = open_dataset(tmp_path / "out")
    contestants = loader.pipelines(dataset)
    assert list(loader.race(contestants, 9, rounds=1)) == ["tf_dataset", "by record", "by batch"]
    contestants["tf_dataset"] = dataset.tf_dataset(normalize="unit")
    with pytest.raises(BenchmarkError, match="different samples"):
        loader.race(contestants, 9, rounds=1)
