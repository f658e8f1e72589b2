import itertools
from collections import Counter

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.sources.base import Entry
from beam_pipelines.stages.plan.quotas import apportion
from beam_pipelines.stages.planning import load_plan
from tests.beam_pipelines.stages.by_hand import job_for, planned_samples, run_stages
from tests.inputs import Listed, class_folders, image_bytes, write_files
from tests.outputs import convert, rejects, run_command
from transforms.sample import Sample


@pytest.fixture
def job_of(tmp_path):
    class_folders(tmp_path / "in", {"unused": 1})

    def make(entries, source=Listed, **flags):
        job = job_for(tmp_path / "in", tmp_path / "out", [source(entries)], **flags)
        job.work.claim()
        return job

    return make


@pytest.fixture
def plan_of(job_of):
    """The entries of each split in their final order, and the counts of those filtered."""

    def make(entries, **flags):
        planned_samples(job := job_of(entries, **flags))
        plan = load_plan(job)
        splits = {name: [entries[row] for row in plan.rows[at]] for name, at in plan.splits.items()}
        assert sum(map(len, splits.values())) + sum(plan.filtered_by.values()) == len(entries)
        return splits, plan.filtered_by

    return make


def classes_of(*sizes, split=None):
    return [
        Entry(f"{split}/{label}/{n}", label, split) for label, size in enumerate(sizes) for n in range(size)
    ]


def counts(entries):
    return dict(Counter(entry.label for entry in entries))


@pytest.mark.parametrize(
    ("total", "weights", "expected"),
    [(7, [0.5, 0.3, 0.2], [4, 2, 1]), (100, [0.29, 0.71], [29, 71]), (3, [0.98, 0.01, 0.01], [1, 1, 1])],
)
def test_counts_go_by_largest_remainder_and_leave_no_part_empty(total, weights, expected):
    assert apportion(total, weights) == expected


@pytest.mark.parametrize("seed", range(12))
def test_splits_are_disjoint_complete_exact_and_stratified(plan_of, seed):
    sizes = np.random.default_rng(seed).integers(3, 30, 6).tolist()
    entries = classes_of(*sizes, 200 - sum(sizes))
    splits, _ = plan_of(entries, split="train=0.7,val=0.2,test=10%", seed=seed)
    assert sorted(itertools.chain(*splits.values())) == sorted(entries)
    for name, share in (("train", 0.7), ("val", 0.2), ("test", 0.1)):
        assert len(splits[name]) == round(200 * share)
        for label, size in counts(entries).items():
            assert abs(counts(splits[name]).get(label, 0) - size * share) < (2 if name == "train" else 1)


def test_the_seed_decides_the_split(plan_of):
    first, again, other = (set(plan_of(classes_of(40), split="val=0.5", seed=s)[0]["val"]) for s in (0, 0, 1))
    assert first == again != other


def test_a_class_of_one_stays_in_training(plan_of):
    splits, _ = plan_of(classes_of(*[1] * 8, 12), split="val=0.4")
    assert counts(splits["val"]) == {8: 8}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("flags", "expected"), [({"split": "val=0.2"}, [8, 2]), ({"folds": 3}, [4, 3, 3])])
def test_by_class_no_class_is_in_two_splits(plan_of, flags, expected, seed):
    splits, _ = plan_of(classes_of(*range(1, 11)), split_by="class", seed=seed, **flags)
    assert [len(counts(entries)) for entries in splits.values()] == expected


def test_folds_are_even_in_all_and_in_each_class(plan_of):
    splits, _ = plan_of(classes_of(7, 4, 1, 1), folds=3)
    assert {name: len(entries) for name, entries in splits.items()} == {"fold0": 5, "fold1": 4, "fold2": 4}
    assert sorted(counts(entries)[0] for entries in splits.values()) == [2, 2, 3]


def test_folds_are_training_data_and_a_held_out_split_is_not(job_of):
    samples = planned_samples(job_of(classes_of(10), folds=2, split="test=0.2"))
    assert sum(sample.training for sample in samples) == 8


def test_only_the_training_split_is_divided(plan_of):
    entries = classes_of(10, split="train") + classes_of(4, split="test")
    splits, _ = plan_of(entries, split="val=0.2")
    assert {name: len(inside) for name, inside in splits.items()} == {"train": 8, "test": 4, "val": 2}
    with pytest.raises(UsageError, match="has one already"):
        plan_of(entries, split="test=0.2")


@pytest.mark.parametrize(
    ("flags", "expected", "rule"),
    [
        ({"limit": 10}, {0: 6, 1: 3, 2: 1}, "--limit"),
        ({"fraction": 0.2}, {0: 12, 1: 6, 2: 2}, "--fraction"),
        ({"min_per_class": 30}, {0: 60, 1: 30}, "--min_per_class"),
        ({"max_per_class": 15}, {0: 15, 1: 15, 2: 10}, "--max_per_class"),
    ],
)
def test_each_rule_keeps_its_count_and_answers_for_the_rest(plan_of, flags, expected, rule):
    splits, filtered = plan_of(classes_of(60, 30, 10), **flags)
    assert (counts(splits["train"]), filtered) == (expected, {rule: 100 - sum(expected.values())})


def test_a_fraction_is_a_sample_of_every_split_and_not_a_prefix(plan_of):
    entries = classes_of(100, split="train") + classes_of(20, split="val")
    splits, _ = plan_of(entries, fraction="10%", order="source")
    assert [len(inside) for inside in splits.values()] == [10, 2]
    assert max(map(entries.index, splits["train"])) > 50


def test_pairs_are_never_separated(plan_of):
    entries = [Entry(str(number), number % 3, group=number // 2) for number in range(60)]
    splits, filtered = plan_of(entries, limit=41, split="val=0.25")
    assert ([len(inside) for inside in splits.values()], filtered) == ([30, 10], {"--limit": 20})
    for inside in splits.values():
        assert [entry.group for entry in inside[::2]] == [entry.group for entry in inside[1::2]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"split": "train=0.8,val=0.1"}, "add up to 0.9"),
        ({"fraction": 10}, "up to 1"),
        ({"folds": 5}, "too few samples or classes to put any in fold4"),
        ({"min_per_class": 3}, "No sample is left to write: 4 filtered by --min_per_class"),
        ({"min_per_class": 1, "no_labels": True}, "needs classes"),
        ({"order": "pk"}, "needs --classes_per_batch and --images_per_class"),
        ({"order": "pk", "classes_per_batch": 3, "images_per_class": 2}, "not have 3 classes with 2 samples"),
    ],
)
def test_what_cannot_be_done_is_refused(plan_of, flags, message):
    with pytest.raises(UsageError, match=message):
        plan_of(classes_of(2, 2), **flags)


def test_dedupe_keeps_the_first_copy_and_reports_labels_that_disagree(tmp_path):
    seeds = {"cat/a.jpg": 0, "cat/b.jpg": 0, "cat/c.jpg": 1, "dog/d.jpg": 1, "dog/e.jpg": 2}
    write_files(tmp_path / "in", {name: image_bytes(seed) for name, seed in seeds.items()})
    manifest = convert(tmp_path / "in", tmp_path / "out", dedupe=True, order="source")
    assert [record.key for record in open_dataset(tmp_path / "out")] == [
        "cat/a.jpg",
        "cat/c.jpg",
        "dog/e.jpg",
    ]
    assert manifest.filtered_by == {"--dedupe": 2}
    assert "1, such as dog/d.jpg (kept: cat/c.jpg)" in manifest.notices[0]


def test_dedupe_compares_the_pixels_and_shape_of_arrays(job_of):
    class Arrays(Listed):
        def read(self, partition, entries):
            for entry in entries:
                yield Sample.from_pixels(entry.key, np.zeros((entry.label, 12 // entry.label), np.uint8))

    samples = planned_samples(job_of([("a", 3), ("b", 4), ("c", 3)], Arrays, dedupe=True))
    assert [sample.key for sample in samples] == ["a", "b"]


def test_stored_pk_batches_survive_a_reject_and_shard_cuts(job_of, tmp_path):
    entries = [Entry("bad", 0), *classes_of(7, 8, 8, 9)]
    run_stages(job_of(entries, order="pk", classes_per_batch=2, images_per_class=2, num_shards=3))
    dataset = open_dataset(tmp_path / "out")
    for a, b, c, d in np.reshape([record.label for record in dataset], (7, 4)):
        assert a == b != c == d
    assert [shard.records for shard in dataset.manifest.splits["train"].shards] == [8, 8, 12]
    assert list(rejects(tmp_path / "out")) == ["bad"]
    assert dataset.manifest.filtered_by == {
        "--order pk": 1,
        "--order pk, with a dropped sample of their batch": 3,
    }


def test_stored_partial_fc_batches_take_turns_and_validation_is_whole(plan_of):
    entries = classes_of(3, 3, 3, 4, split="train") + classes_of(1, split="val")
    splits, filtered = plan_of(entries, order="partial_fc", class_ranges=2, images_per_batch=3)
    assert [entry.label // 2 for entry in splits["train"]] == [0, 0, 0, 1, 1, 1] * 2
    assert (len(splits["val"]), filtered) == (1, {"--order partial_fc": 1})


def test_plan_only_shows_the_selection_and_a_size_near_the_real_one(tmp_path):
    class_folders(tmp_path / "in", {"cat": 60, "dog": 60})
    flags = ("--limit=100", "--split=val=0.1", "--size=12", "--direct_num_workers=1")
    shown = run_command(
        "convert", "--input", tmp_path / "in", "--output", tmp_path / "out", "--plan_only", *flags
    )
    assert "train: 90 records\nval: 10 records\n20 filtered by --limit" in shown.stdout
    assert not (tmp_path / "out").exists()
    convert(tmp_path / "in", tmp_path / "out", limit=100, split={"val": 0.1}, size=12)
    size = sum(path.stat().st_size for path in (tmp_path / "out").glob("*.tfrecord"))
    assert float(shown.stdout.partition("about ")[2].partition(" kB")[0]) == pytest.approx(
        size / 1000, rel=0.05
    )


def test_dedupe_prefers_the_copy_that_has_a_label(plan_of):
    class Equal(Listed):
        def read(self, partition, entries):
            return (Sample(entry.key, image_bytes(0)) for entry in entries)

    splits, filtered = plan_of([Entry("stray"), Entry("cat/1", "cat")], source=Equal, dedupe=True)
    assert (splits, filtered) == ({"train": [Entry("cat/1", "cat")]}, {"--dedupe": 1})


def test_a_negative_label_among_classes_gets_a_notice(job_of):
    planned_samples(job := job_of([Entry("a", -1), Entry("b", 0), Entry("c", -1, "test")]))
    (notice,) = load_plan(job).notices
    assert notice.startswith("The split train has 1 sample with a negative label")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"views": 65_536}, "65,?535"),
        ({"order": "pk", "classes_per_batch": 10**8, "images_per_class": 10**8}, "smaller batches"),
        ({"order": "partial_fc", "class_ranges": 10**8, "images_per_batch": 10**8}, "smaller batches"),
    ],
)
def test_absurd_counts_are_refused(plan_of, flags, message):
    with pytest.raises(UsageError, match=message):
        plan_of(classes_of(2, 2), **flags)


def test_the_first_of_each_split_are_those_of_the_source(plan_of):
    entries = classes_of(4, 4, split="test") + classes_of(9, 9, split="train")
    splits, filtered = plan_of(entries, first=5, order="source")
    assert splits == {"train": entries[8:13], "test": entries[:5]}
    assert filtered == {"--first": 16}


def test_a_fraction_of_training_is_stratified_nested_and_leaves_validation_alone(plan_of):
    entries = classes_of(100, 50, 50)
    whole, half, tenth = (
        plan_of(entries, split="val=0.2", train_fraction=share)[0] for share in (1, 0.5, 0.1)
    )
    assert whole["val"] == half["val"] == tenth["val"]
    assert counts(tenth["train"]) == {0: 8, 1: 4, 2: 4}
    assert set(tenth["train"]) < set(half["train"]) < set(whole["train"])


def test_a_share_of_classes_keeps_the_same_ones_whole_in_every_split(plan_of):
    entries = classes_of(*[5] * 10, split="train") + classes_of(*[2] * 10, split="test")
    splits, filtered = plan_of(entries, class_fraction=0.3)
    assert list(counts(splits["train"]).values()) == [5] * 3 and filtered == {"--class_fraction": 49}
    assert counts(splits["test"]) == dict.fromkeys(counts(splits["train"]), 2)
    assert counts(plan_of(entries, class_fraction=0.3, seed=1)[0]["test"]) != counts(splits["test"])


@pytest.mark.parametrize(
    ("split", "sizes", "left_out"),
    [
        ("val=17", {"train": 86, "val": 17}, 0),
        ("val=1,test=10%", {"train": 92, "test": 10, "val": 1}, 0),
        ("train=50,val=7", {"train": 50, "val": 7}, 46),
        ("val=1", {"train": 102, "val": 1}, 0),
        ("train=1", {"train": 103}, 0),
    ],
)
def test_a_split_may_be_a_count(plan_of, split, sizes, left_out):
    splits, filtered = plan_of(classes_of(60, 43), split=split)
    assert {name: len(entries) for name, entries in splits.items()} == sizes
    assert filtered.get("--split", 0) == left_out


@pytest.mark.parametrize(
    ("split", "message"), [("val=20", "asks for 20 samples besides"), ("train=0.5,val=3", "leave train out")]
)
def test_counts_that_cannot_be_met_are_refused(plan_of, split, message):
    with pytest.raises(UsageError, match=message):
        plan_of(classes_of(10, 10), split=split)
