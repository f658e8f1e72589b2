"""Counts the requests of a job whose input, work folder and output are all on an emulated object store.

Each input is converted at two sizes. The line through the two counts gives a fixed cost and one per sample.
"""

from __future__ import annotations

import argparse
import hashlib
import io
import struct
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from beam_pipelines import convert_dataset
from benchmarks.emulators import bucket, emulator, upload
from benchmarks.proxy import KINDS

_SIDE = 112
_CLASS_SIZE = 100


def pixels(number: int) -> np.ndarray:
    """A picture whose JPEG is about 4 KB, like a small aligned face's."""
    coarse = np.random.default_rng(number).integers(0, 256, (12, 12, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))


def jpeg(number: int) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels(number)).save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


def write_folder(root: Path, count: int) -> None:
    for number in range(count):
        (folder := root / f"class{number // _CLASS_SIZE}").mkdir(exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(jpeg(number))


def write_recordio(root: Path, count: int) -> None:
    with open(root / "train.rec", "wb") as records, open(root / "train.idx", "w") as index:
        for number in range(count):
            body = struct.pack("<IfQQ", 0, number // _CLASS_SIZE, number, 0) + jpeg(number)
            print(number, records.tell(), sep="\t", file=index)
            records.write(struct.pack("<II", 0xCED7230A, len(body)) + body + bytes(-len(body) % 4))


def write_lmdb(root: Path, count: int, key: Callable[[int], str] = "{:08d}".format) -> None:
    import lmdb

    with (
        lmdb.open(str(root), map_size=1 << 32, lock=False) as database,
        database.begin(write=True) as writing,
    ):
        for number in range(count):
            writing.put(key(number).encode(), jpeg(number))


def write_hashed_lmdb(root: Path, count: int) -> None:
    """As in LSUN, the keys are hashes, so neighbours by key lie far apart in the file."""
    write_lmdb(root, count, lambda number: hashlib.sha1(b"%d" % number).hexdigest())


def write_hdf5(root: Path, count: int) -> None:
    import h5py

    with h5py.File(root / "train.h5", "w") as file:
        images = file.create_dataset(
            "images", (count, _SIDE, _SIDE, 3), np.uint8, chunks=(1, _SIDE, _SIDE, 3)
        )
        for number in range(count):
            images[number] = pixels(number)
        file["labels"] = np.arange(count) // _CLASS_SIZE


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "folder": write_folder,
    "recordio": write_recordio,
    "lmdb": write_lmdb,
    "lmdb-hashed": write_hashed_lmdb,
    "hdf5": write_hdf5,
}


def count_requests(scheme: str, port: int, source: str, samples: int, workers: int) -> Counter[str]:
    """The requests of one job, by kind."""
    name = f"requests-{uuid.uuid4().hex}"
    url = f"{scheme}://{name}"
    with tempfile.TemporaryDirectory() as folder, bucket(scheme, port, name) as proxy:
        WRITERS[source](Path(folder), samples)
        upload(Path(folder), f"{url}/in")
        proxy.requests.clear()
        manifest = convert_dataset(
            f"{url}/in",
            f"{url}/out",
            work_dir=f"{url}/work",
            encoding="jpeg" if source == "hdf5" else "auto",
            beam_args=[f"--direct_num_workers={workers}"],
        )
        if manifest.written != samples:
            raise RuntimeError(f"The job wrote {manifest.written} of {samples} samples.")
        return Counter(request.kind for request in proxy.requests)


def fit(sizes: Sequence[int], counts: Sequence[int]) -> tuple[float, float]:
    """The fixed requests, and those of each further sample."""
    marginal = (counts[1] - counts[0]) / (sizes[1] - sizes[0])
    return counts[0] - marginal * sizes[0], marginal


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.requests", description=__doc__)
    parser.add_argument("--store", choices=("s3", "gs"), default="gs")
    parser.add_argument("--inputs", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--samples", nargs=2, type=int, default=(500, 2500), metavar=("FEW", "MANY"))
    parser.add_argument("--workers", type=int, default=1)
    flags = parser.parse_args(arguments)
    if not 0 < flags.samples[0] < flags.samples[1]:
        parser.error("--samples takes a smaller number and then a larger one")
    print("| Input | Requests |", " | ".join(KINDS), "| all |")
    print("|---|---|" + "--:|" * (len(KINDS) + 1))
    for source in flags.inputs:
        with emulator(flags.store) as port:
            jobs = [count_requests(flags.store, port, source, size, flags.workers) for size in flags.samples]
        lines = [fit(flags.samples, [job[kind] for job in jobs]) for kind in KINDS]
        lines.append(fit(flags.samples, [job.total() for job in jobs]))
        print(f"| {source} | fixed |", *(f"{round(fixed)} |" for fixed, _ in lines))
        print("| | per 1,000 samples |", *(f"{1000 * each:.1f} |" for _, each in lines), flush=True)


if __name__ == "__main__":
    main()
