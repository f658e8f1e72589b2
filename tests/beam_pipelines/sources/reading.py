"""Drives a source as the job does, and makes small inputs."""

import io
import pickle
import struct
import tempfile

import numpy as np
import pytest
from PIL import Image

from beam_pipelines.errors import UsageError
from beam_pipelines.job.job import make_job
from beam_pipelines.meaning.wishes import source_options
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import with_arguments
from beam_pipelines.questions import split_question
from beam_pipelines.sources.detect import open_source
from beam_pipelines.stages.planning import load_plan
from tests.beam_pipelines.stages.by_hand import planned_samples
from tests.outputs import convert

CORPUS_LABELS = [0] * 6 + [1] * 2 + [2] * 5 + [3] * 4 + [4] * 7
MAGIC = struct.pack("<I", 0xCED7230A)


def source_at(path, skip=(), **options):
    """The source as a worker gets it."""
    return pickle.loads(pickle.dumps(open_source(str(path), reading_options(**options), skip=skip)))


def reading_options(**flags):
    return source_options(Options.from_flags(**flags))


class Planned:
    """What a job gives the samples of a path or a source, in storage order, short of writing them."""

    def __init__(self, input, arguments=(), **flags):
        with tempfile.TemporaryDirectory() as folder:
            options = Options.from_flags(input=input, output=f"{folder}/out", **flags)
            job = make_job(with_arguments(options, arguments))
            job.work.claim()
            everything, self.plan = planned_samples(job), load_plan(job)
        self.classes, self.notices = self.plan.classes, " ".join(self.plan.notices)
        self.unused = {unused.kind: unused.count for unused in self.plan.unused}
        self.rejects = {sample.key: sample.drop.reason for sample in everything if sample.drop}
        self.samples = [sample for sample in everything if not sample.drop]
        self.keys, self.labels = self.of("key"), self.of("label")
        self.splits = [
            next(name for name, span in self.plan.splits.items() if positions[0] in span)
            for positions in self.of("positions")
        ]

    def of(self, field):
        return [getattr(sample, field) for sample in self.samples]

    @property
    def names(self):
        """The name of each sample's class."""
        return [None if label is None else self.classes[label] for label in self.labels]

    @property
    def placed(self):
        return list(zip(self.splits, self.labels, strict=True))


def answers(input, kind=Planned, **flags):
    """What each choice gives that the command offers when it refuses an input."""
    with tempfile.TemporaryDirectory() as folder, pytest.raises(UsageError) as refusal:
        convert(input, f"{folder}/out", **flags)
    choices = split_question(str(refusal.value))[1]
    return {" ".join(choice.flags): kind(input, choice.flags, **flags) for choice in choices}


def entries_of(source):
    return [entry for partition in source.partitions() for entry in source.scan(partition)]


def read_all(source, every=1):
    """Entries with their samples, read from entries that keep only what the job promises to keep."""
    for partition in pickle.loads(pickle.dumps(list(source.partitions()))):
        entries = [entry for entry in source.scan(partition) if not entry.fault][::every]
        bare = [entry._replace(label=None, split=None, stamp="") for entry in entries]
        yield from zip(entries, source.read(partition, bare), strict=True)


def samples_of(source, every=1):
    """Samples by split and key."""
    samples = {}
    for entry, sample in read_all(source, every):
        name = f"{entry.split}:{entry.key}" if entry.split else entry.key
        assert name not in samples
        samples[name] = sample
    return samples


def pixels(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def image(seed=0, format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels(seed, 8, 8 + seed % 5, 3)).save(buffer, format)
    return buffer.getvalue()


def make_files(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(image(seed))


def write_recordio(path, records, index=True):
    """Writes (key, label, payload) records unsplit, and returns their offsets. MXNet's own are tested too."""
    stored, offsets = bytearray(), []
    for key, label, payload in records:
        vector = label if isinstance(label, list) else []
        body = (
            struct.pack(f"<IfQQ{len(vector)}f", len(vector), 0 if vector else label, key, 0, *vector)
            + payload
        )
        offsets.append(len(stored))
        stored += MAGIC + struct.pack("<I", len(body)) + body + bytes(-len(body) % 4)
    path.write_bytes(stored)
    if index:
        lines = (f"{record[0]}\t{offset}\n" for record, offset in zip(records, offsets, strict=True))
        path.with_suffix(".idx").write_text("".join(lines))
    return offsets


def write_lmdb(path, values, **settings):
    import lmdb

    with (
        lmdb.open(str(path), **{"map_size": 1 << 26, **settings}) as database,
        database.begin(write=True) as txn,
    ):
        for key, value in values.items():
            txn.put(key, value)


def write_hdf5(path, arrays, **settings):
    import h5py

    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **(settings if np.ndim(array) > 2 else {}))
    return path


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
