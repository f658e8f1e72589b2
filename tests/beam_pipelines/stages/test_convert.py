"""Converting a task in batches."""

import io
import os
import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import Image

from beam_pipelines.sources.trees import folder
from beam_pipelines.stages import runs
from beam_pipelines.stages.batches import batches
from beam_pipelines.stages.convert import convert_task
from beam_pipelines.stages.planning import plan_tasks
from beam_pipelines.stages.scan import list_parts, scan_part
from beam_pipelines.stages.write import writer_for
from beam_pipelines.work.crashes import _last_mark
from tests.beam_pipelines.stages.by_hand import job_for
from tests.inputs import class_folders, write_files
from transforms.formats import jpeg
from transforms.sample import Sample
from transforms.steps import EncodeStep

SIDE, COUNT = 1024, 40


def flat_png(side, shade):
    Image.new("RGB", (side, side), (shade, 0, 9)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("large", ["results", "paired images"])
def test_small_files_do_not_bring_many_large_images_into_memory(tmp_path, monkeypatch, large):
    monkeypatch.setattr(runs, "_MOST_BYTES", 1 << 20)
    for name, side in (("low", 16), ("high", SIDE)):
        write_files(tmp_path / name, {f"{shade}.png": flat_png(side, shade) for shade in range(COUNT)})
    if large == "results":
        flags = {"size": SIDE, "encoding": "raw"}
    else:
        flags = {"ops": "center_crop(8)", "paired": f"target={tmp_path / 'high'}"}
    (job := job_for(tmp_path / "low", tmp_path / "out", steps=(), **flags)).work.claim()
    (task,) = plan_tasks([scan_part(part, job) for part in list_parts(job)], job)
    tracemalloc.start()
    try:
        written = sum(counts["records"] for counts in convert_task(task, writer_for(job), job))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert written == COUNT
    assert peak < SIDE * SIDE * 3 * COUNT / 3


def test_a_crash_in_a_batch_is_blamed_on_the_sample_in_hand(tmp_path, monkeypatch):
    class_folders(tmp_path / "in", {"a": COUNT})
    (job := job_for(tmp_path / "in", tmp_path / "out", steps=(), size=8, layout="webdataset")).work.claim()
    blamed = defaultdict(list)

    def watch(owner, name):
        def watched(*arguments):
            blamed[name].append(_last_mark(job.work, os.getpid())[0])
            return original(*arguments)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    tasks = list(plan_tasks([scan_part(part, job) for part in list_parts(job)], job))
    for owner, name in ((folder, "read_file"), (EncodeStep, "run"), (type(job.layout), "pack")):
        watch(owner, name)
    for task in tasks:
        list(convert_task(task, writer_for(job), job))
    assert list(blamed.values()) == [list(range(COUNT))] * 3


@pytest.mark.parametrize(
    "value",
    [bytes(1 << 20), [bytes(1 << 19)] * 2, np.zeros(1 << 20, np.uint8)],
    ids=["bytes", "list", "array"],
)
def test_what_a_source_keeps_in_columns_counts_towards_a_batch(value):
    samples = [Sample(str(number), b"small", columns={"target": value}) for number in range(10)]
    assert list(map(len, batches(samples))) == [4, 4, 2]


def test_a_kept_jpeg_that_exhausts_the_memory_is_the_only_reject(tmp_path, monkeypatch):
    class_folders(tmp_path / "in", {"a": COUNT})
    (job := job_for(tmp_path / "in", tmp_path / "out", steps=())).work.claim()
    heavy, decodes = (tmp_path / "in/a/003.jpg").read_bytes(), jpeg.decodes_quietly

    def short_of_memory(data):
        if data == heavy:
            raise MemoryError
        return decodes(data)

    monkeypatch.setattr(jpeg, "decodes_quietly", short_of_memory)
    tasks, counts = list(plan_tasks([scan_part(part, job) for part in list_parts(job)], job)), Counter()
    for task in tasks:
        for some in convert_task(task, writer_for(job), job):
            counts.update(some)
    assert +counts == {"records": COUNT - 1, "rejected": 1}
