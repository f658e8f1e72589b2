"""Drives a source as the job does, and makes small inputs."""

import io
import pickle
import struct

import numpy as np
from PIL import Image

from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.detect import open_source

CORPUS_LABELS = [0] * 6 + [1] * 2 + [2] * 5 + [3] * 4 + [4] * 7
MAGIC = struct.pack("<I", 0xCED7230A)


def source_at(path, skip=(), **options):
    """The source as a worker gets it."""
    return pickle.loads(pickle.dumps(open_source(str(path), SourceOptions(**options), skip=skip)))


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
