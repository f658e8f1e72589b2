import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.format.shuffling import mix
from beam_pipelines.sources.base import Entry
from beam_pipelines.stages.planning import plan_tasks
from beam_pipelines.stages.scan import list_parts, scan_part
from tests.beam_pipelines.stages.by_hand import job_for, run_stages
from tests.inputs import Listed, class_folders
from tests.outputs import rejects


@pytest.fixture
def job_of(tmp_path):
    def make(*sources, folders=None, **flags):
        class_folders(tmp_path / "in", folders or {"unused": 1})
        job = job_for(tmp_path / "in", tmp_path / "out", sources, **{"order": "source"} | flags)
        job.work.claim()
        return job

    return make


@pytest.fixture
def dataset_of(job_of, tmp_path):
    def make(*sources, **flags):
        run_stages(job_of(*sources, **flags))
        return open_dataset(tmp_path / "out")

    return make


def labelled(*labels, **details):
    return Listed([(f"k{number}", label) for number, label in enumerate(labels)], **details)


def labels(dataset):
    return [record.label for record in dataset]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["10", "9", "007", "-1", "2.5"], ["-1", "2.5", "007", "9", "10"]),
        (["10", "9", "b", "B", "é"], ["10", "9", "B", "b", "é"]),
    ],
)
def test_names_are_ranked_numerically_if_all_are_numbers_else_by_code_point(dataset_of, names, expected):
    dataset = dataset_of(labelled(*names))
    assert dataset.classes == expected
    assert [dataset.classes[label] for label in labels(dataset)] == names


def test_integer_labels_keep_their_values(dataset_of):
    dataset = dataset_of(labelled(5, 2, -1))
    assert (labels(dataset), dataset.classes) == ([5, 2, -1], ["0", "1", "2", "3", "4", "5"])


def test_huge_integer_labels_are_kept_but_not_listed(dataset_of):
    dataset = dataset_of(labelled(10**6))
    assert (labels(dataset), dataset.classes, dataset.manifest.num_classes) == ([10**6], [], 10**6 + 1)


@pytest.mark.parametrize(
    ("folders", "flags", "expected"),
    [
        (["fruit/apple", "fruit/pear", "nut"], {}, ["fruit/apple", "fruit/pear", "nut"]),
        (["fruit/apple", "fruit/pear", "nut"], {"label_depth": 1}, ["fruit", "nut"]),
        (["n01/images", "n02/images"], {}, ["n01", "n02"]),
        (["train/n01/images", "train/n02/images", "val/images"], {}, ["n01", "n02"]),
        (["train/n01/images", "train/n02/images", "val/n01", "val/n02"], {}, ["n01", "n02"]),
        (["train/fruit/apple", "train/fruit/pear", "val/fruit/pear"], {}, ["fruit/apple", "fruit/pear"]),
        (["train/cafe\u0301", "val/caf\u00e9"], {}, ["caf\u00e9"]),
    ],
)
def test_the_class_of_a_nested_image_is_its_folders_path(dataset_of, folders, flags, expected):
    assert dataset_of(folders=dict.fromkeys(folders, 1), **flags).classes == expected


def test_overlapping_integer_labels_are_refused(dataset_of):
    with pytest.raises(UsageError, match="/in/0 and /in/1 both use the label 1.*\n  --overlapping_labels"):
        dataset_of(labelled(0, 1), labelled(1, 2))


@pytest.mark.parametrize(("choice", "expected"), [("merge", [0, 1, 1, 2]), ("offset", [0, 1, 3, 4])])
def test_overlapping_integer_labels_merge_or_follow_each_other(dataset_of, choice, expected):
    assert labels(dataset_of(labelled(0, 1), labelled(1, 2), overlapping_labels=choice)) == expected


def test_equal_integer_labels_in_different_splits_are_no_overlap(dataset_of):
    assert labels(dataset_of(Listed([("a", 3, "train")]), Listed([("b", 3, "val")]))) == [3]


def test_inputs_that_number_named_classes_differently_are_matched_by_name(dataset_of):
    dataset = dataset_of(
        labelled(0, 1, class_names=["dog", "cat"]), labelled(0, class_names=["cat"]), labelled("ant")
    )
    assert [dataset.classes[label] for label in labels(dataset)] == ["dog", "cat", "cat", "ant"]


def test_names_follow_bare_integers_under_offset(dataset_of):
    dataset = dataset_of(labelled("cat"), labelled(0, 1), overlapping_labels="offset")
    assert (labels(dataset), dataset.classes) == ([2, 0, 1], ["0", "1", "cat"])


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ([[("a",)], [("b",)]], ["a", "b"]),
        ([[("a", None, "train"), ("a", None, "test")]], ["train/a"]),
        ([[("a",), ("b",)], [("a",)]], ["0/a", "0/b", "1/a"]),
        ([[("a", None, "train"), ("a", None, "test")], [("a", None, "train")]], ["0/train/a", "1/train/a"]),
        ([[("a",), ("b",), ("a",)]], ["a", "b", "a#2"]),
    ],
)
def test_keys_get_a_prefix_only_where_they_would_collide(dataset_of, sources, expected):
    assert [record.key for record in dataset_of(*map(Listed, sources))] == expected


def test_groups_stay_adjacent_in_one_shard_and_are_dropped_whole(dataset_of, tf, tmp_path):
    entries = [Entry(f"{'bad' if number == 5 else 'k'}{number}", group=number // 2) for number in range(22)]
    dataset = dataset_of(Listed(entries), order="shuffle", num_shards=3)
    numbers = [int(record.key[1:]) for record in dataset]
    assert numbers != sorted(numbers)
    assert [first + 1 for first in numbers[::2]] == numbers[1::2]
    assert [shard.records for shard in dataset.manifest.splits["train"].shards] == [6, 6, 8]
    assert list(rejects(tmp_path / "out")) == ["k4", "bad5"]


def test_an_entry_with_a_fault_is_a_reject(dataset_of, tmp_path):
    assert len(dataset_of(Listed([Entry("a"), Entry("b", fault="cut off")]))) == 1
    assert rejects(tmp_path / "out") == {"b": "cut off"}


def test_the_shuffle_is_pinned(dataset_of):
    assert (
        "".join(record.key for record in dataset_of(Listed("abcdefghijkl"), order="shuffle"))
        == "iglckefadhbj"
    )


def test_mix_is_splitmix64():
    """The reference generator's first output for the seeds 0 and 1234567."""
    assert mix(np.array([0, 1234567])).tolist() == [0xE220A8397B1DCDAF, 6457827717110365317]


def test_tasks_cover_each_entry_once_and_start_only_where_the_source_allows(job_of):
    class Chunked(Listed):
        def may_cut(self, before, after):
            return after.offset % 5 == 0

    job = job_of(Chunked([Entry(str(row), offset=row, size=10**6) for row in range(30)]))
    tasks = plan_tasks([scan_part(part, job) for part in list_parts(job)], job)
    rows = [(task.start, task.stop) for task in tasks]
    assert rows == [(start, start + 5) for start in range(0, 30, 5)]


def test_folders_that_may_be_splits_or_classes_are_asked_about(dataset_of):
    folders = ["my train set/cat", "my train set/dog", "held out test set/cat"]
    with pytest.raises(UsageError, match="held out test set, my train set .* may be splits or classes"):
        dataset_of(folders=dict.fromkeys(folders, 1))


def test_splits_without_a_class_in_common_get_a_notice(dataset_of):
    notices = dataset_of(folders={"train/cat": 1, "val/0": 1}).manifest.notices
    assert "train and val have no class in common" in " ".join(notices)
