import itertools
import os

import pytest

from beam_pipelines.stages.planning import load_plan
from tests.beam_pipelines.stages.by_hand import job_for, planned_samples
from tests.inputs import image_bytes, write_files

_IMAGE = image_bytes(0)


class Planned:
    """What Read gives, by key."""

    def __init__(self, job):
        job.work.claim()
        self.samples = {sample.key: sample for sample in planned_samples(job)}
        self.plan = load_plan(job)
        self.notices = " ".join(self.plan.notices)
        self.schema = {column.name: str(column) for column in self.plan.schema}

    def of(self, field):
        return {key: getattr(sample, field) for key, sample in self.samples.items()}

    def column(self, name):
        return [sample.columns.get(name) for sample in self.samples.values()]

    def classes(self):
        return {key: self.plan.classes[label] for key, label in self.of("label").items()}

    def splits(self):
        return {
            name: [key for key, positions in self.of("positions").items() if positions[0] in span]
            for name, span in self.plan.splits.items()
        }


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Plans a job on `images` in the folder `in`. By default, all `files` are its label files."""
    monkeypatch.chdir(tmp_path)
    outputs = (f"out{number}" for number in itertools.count())

    def make(images, files=(), input="in", sources=(), **flags):
        files = {name: text.encode() if isinstance(text, str) else text for name, text in dict(files).items()}
        write_files(tmp_path, files | {f"in/{name}": _IMAGE + os.fsencode(name) for name in images.split()})
        flags.setdefault("label_file", list(files))
        return Planned(job_for(input, next(outputs), sources, **flags))

    return make
