"""Feeds damaged copies of sound inputs to our parsers: python -m tests.trust.fuzz ROUNDS [SEED]

Each must end in a refusal, rejects or a result, within a cap on memory and on CPU time.
"""

import contextlib
import functools
import io
import pickle
import random
import re
import resource
import signal
import struct
import sys
import tarfile
import tempfile
import traceback
import zipfile
from pathlib import Path

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from beam_pipelines import DamageError, UsageError, open_dataset
from beam_pipelines.errors import JobError
from beam_pipelines.format import tfrecord
from beam_pipelines.format.example import bytes_feature, example, int_feature
from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.format.summary import summarise
from beam_pipelines.job.corrections import read_drops, read_relabels
from beam_pipelines.options import Options
from beam_pipelines.options.config import with_config
from beam_pipelines.reading.verify import find_damage
from beam_pipelines.tables.labels import cast_sheets, make_tables
from beam_pipelines.tables.opening import read_sheet
from beam_pipelines.tables.sheet import Reading
from benchmarks.data import write_recordio
from tests.beam_pipelines.sources.reading import pixels, read_all, source_at
from tests.beam_pipelines.stages import by_hand
from tests.beam_pipelines.stages.by_hand import job_for, run_stages
from tests.beam_pipelines.tables.annotations import scenes
from tests.inputs import class_folders, image_bytes
from transforms.decoding import Decoding
from transforms.encoding import Encoding
from transforms.errors import SetupError
from transforms.recipe import Recipe
from transforms.sample import Sample
from transforms.steps import image_steps, run_steps

MOST_BYTES = 2 << 30
MOST_SECONDS = 10
EXTREMES = [
    b"\0",
    b"\xff",
    b"\xff\xff\xff\x7f",
    b"\x7f\xff\xff\xff",
    b"\xff" * 8,
    b"\0" * 8,
    b"-",
    b"9" * 30,
    b"1e999",
]
RECIPE = "min_size(8)|crop_ratio(4, 3)|pad(1, fill=(1, 2, 3))|flip(p=0.5)|resize(20, filter=bicubic)|adaface"
IMAGES = [image_bytes(seed, (8, 8)) for seed in range(4)]


def damaged(data, chance):
    data = bytearray(data)
    # Most of a database is empty space, and most of an image is pixels.
    used = np.flatnonzero(np.frombuffer(bytes(data), np.uint8)).tolist()
    for _ in range(chance.choice([1, 1, 2, 6])):
        at = chance.choice(used[: chance.choice([40, 400, len(used)])]) + chance.randint(0, 3)
        kind, other = chance.randrange(8), chance.choice(used)
        new = chance.choice(EXTREMES) if kind < 3 else chance.randbytes(1)
        if kind < 5:
            data[at : at + len(new)] = new
        elif kind == 5:
            data[at:at] = data[other : other + chance.randint(1, 20)]
        else:
            del data[at : at + chance.choice([1, 4, len(data)])]
    return bytes(data)


def convert_samples(samples, recipe="resize(4)"):
    steps = image_steps(Recipe.parse(recipe), Decoding(max_pixels=4_000_000), Encoding())
    for sample in samples:
        (result,) = run_steps(steps, sample)
        assert result.drop or result.data


def read_source(path):
    # Damage may repeat a key, which is for the plan to tell apart.
    convert_samples(sample for _, sample in read_all(source_at(path)))


def read_image(path):
    for recipe in ("", "resize(4)"):
        convert_samples([Sample("key", path.read_bytes())], recipe)


def read_example(path):
    """Frames the damaged Example anew, so that no checksum shields its parser."""
    path.write_bytes(tfrecord.frame(an_example(0)) + tfrecord.frame(path.read_bytes()))
    read_source(path)


def read_table(path):
    options = Options.from_flags(input=path.parent, output="out", label_file=path)
    sheet = read_sheet(str(path), Reading())
    [table] = make_tables(cast_sheets([sheet], options, {}), options)
    assert table.rows.rows <= sheet.rows.rows


def read_recipe(path):
    recipe = Recipe.parse(path.read_bytes().decode("latin-1"))
    assert Recipe.parse(str(recipe)) == recipe
    convert_samples([Sample("key", image_bytes(0))], str(recipe))


def read_dataset(path):
    manifest = read_manifest(str(path.parent))
    summarise(manifest)
    if not list(find_damage(str(path.parent), manifest)):
        assert len(list(open_dataset(path.parent))) == 4


def convert_folder(input, _):
    """The whole job, since annotations and sidecars are read as it is planned."""
    with tempfile.TemporaryDirectory() as output, contextlib.suppress(JobError):
        job = job_for(input, output, ops="flip|resize(8)", keep_columns="all")
        job.work.claim()
        run_stages(job)


def read_config(path):
    Options.from_flags(**with_config(str(path), {}, [])[0])


def read_lists(path):
    options = Options.from_flags(drop=path, relabel=path)
    read_drops(options), read_relabels(options)


def described_folders(folder):
    """Each file that says something about images."""
    mask = scenes.png(np.eye(20, 40, dtype=np.uint8))
    row = '{"file_name": "a.jpg", "text": "one", "id": 7, "tags": [1.5, 2]}'
    folders = scenes.FORMATS | {
        "masks": {"images/a.jpg": scenes.PHOTO, "masks/a.png": mask},
        "imagefolder": {"a.jpg": scenes.PHOTO, "metadata.jsonl": row},
        "sidecars": {"a.jpg": scenes.PHOTO, "a.json": row, "a.txt": "a caption", "a.cls": "3"},
    }
    for name, files in folders.items():
        root = scenes.save(folder / name, files)
        described = (path for path in files if not re.search(r"\.jpg|/[bc]\.", path))
        yield from ((root / path, functools.partial(convert_folder, root)) for path in described)


def an_example(number):
    return example(int_feature("label", number), bytes_feature("image_raw", IMAGES[number]))


def targets(folder):
    """Each sound file, with what reads it."""

    def file(name, data):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
        return folder / name

    rec = write_recordio(IMAGES, 4, folder / "recordio")
    yield rec, read_source
    yield rec.with_suffix(".idx"), lambda path: read_source(rec)
    yield file("data.tfrecord", b"".join(tfrecord.frame(an_example(n)) for n in range(4))), read_source
    yield file("example.tfrecord", an_example(1)), read_example
    with lmdb.open(str(folder / "caffe"), map_size=1 << 20) as database, database.begin(write=True) as batch:
        for number in range(4):
            datum = b"\x08\x03\x10\x04\x18\x04\x22\x30" + pixels(number, 48).tobytes() + b"\x28\x01"
            batch.put(b"%08d_a" % number, datum)
    yield folder / "caffe/data.mdb", read_source
    digits = file(
        "mnist/t10k-images-idx3-ubyte", struct.pack(">4I", 0x803, 3, 8, 8) + pixels(0, 192).tobytes()
    )
    yield digits, read_source
    yield (
        file("mnist/t10k-labels-idx1-ubyte", struct.pack(">2I", 0x801, 3) + b"\1\2\3"),
        lambda _: read_source(digits),
    )
    np.save(folder / "images.npy", pixels(0, 3, 8, 8, 3))
    yield folder / "images.npy", read_source
    yield file("pairs.bin", pickle.dumps((IMAGES, [True, False]))), read_source
    with zipfile.ZipFile(folder / "a.zip", "w") as zipped, tarfile.open(folder / "a.tar", "w") as tarred:
        for number, image in enumerate(IMAGES):
            zipped.writestr(f"{number}/a.jpg", image, zipfile.ZIP_DEFLATED * (number % 2))
            tarred.add(file("member", image), f"{number}/a.jpg")
    yield folder / "a.zip", read_source
    yield folder / "a.tar", read_source
    yield (
        file("table.csv", b'file,label,split,age\na.jpg,"cat, big",train,1.5\nb.jpg,007,val,2\n'),
        read_table,
    )
    yield file("table.lst", b"0\t1.000000\ta/b.jpg\n1\t0.000000\tc d.jpg\n"), read_table
    yield file("celeba.txt", b"2\nBald Young\n1.jpg -1  1\n2.jpg  1 -1\n"), read_table
    yield file("dataset.json", b'{"labels": [["a.png", 1], ["b.png", 0]]}'), read_table
    yield file("job.yaml", b"input: [a, val=b]\nsize: 8\nsplit: {test: 0.1}\ndedupe: true\n"), read_config
    yield file("fixes.csv", b'key,label\n"a,b.jpg",cat\nc.jpg,3\n'), read_lists
    yield file("pixels.csv", b"".join(b"%d" % n + b",0,255" * 32 + b"\n" for n in range(3))), read_source
    boxes = [{"bbox": [[1.0, 1, 7, 7]], "category": [1], "area": [49.0]}] * 4
    rows = {"image": IMAGES, "label": [0, 1, 0, 1], "caption": list("abcd"), "objects": boxes}
    pq.write_table(pa.table(rows), folder / "hub.parquet", row_group_size=2)
    yield folder / "hub.parquet", read_source
    pq.write_table(pa.table({"file": ["a.jpg"], "label": ["cat"]}), folder / "table.parquet")
    yield folder / "table.parquet", read_table
    yield from described_folders(folder)
    yield file("recipe", RECIPE.encode()), read_recipe
    for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM"):
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(pixels(0, 9, 7, 3)).save(encoded := io.BytesIO(), format, exif=exif)
        yield file(f"image.{format.lower()}", encoded.getvalue()), read_image
    class_folders(folder / "photos", {"a": 2, "b": 2})
    job = job_for(folder / "photos", folder / "dataset")
    job.work.claim()
    run_stages(job)
    yield folder / "dataset/manifest.json", read_dataset
    for layout in ("webdataset", "parquet", "array_record", "recordio"):
        job = job_for(folder / "photos", folder / layout / "out", layout=layout)
        job.work.claim()
        run_stages(job)
        [shard] = open_dataset(root := folder / layout / "out").files
        yield Path(shard), lambda _, root=root: list(open_dataset(root))


class TooSlow(BaseException):
    pass


def too_slow(*_):
    raise TooSlow


def main(rounds, seed=0):
    by_hand.asking = contextlib.nullcontext  # Following each choice would take most of the time.
    signal.signal(signal.SIGPROF, too_slow)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    failures, tried = {}, 0
    with tempfile.TemporaryDirectory() as folder:
        for path, read in targets(Path(folder)):
            sound = path.read_bytes()
            read(path)
            for number in range(rounds):
                path.write_bytes(damaged(sound, random.Random(f"{seed} {path.name} {number}")))
                signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
                try:
                    with contextlib.suppress(UsageError, SetupError, DamageError):
                        read(path)
                except (Exception, TooSlow) as error:
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    story = f"{path.name}, round {number}:\n{traceback.format_exc(-5)}"
                    failures.setdefault((place.filename, place.lineno), story)
                signal.setitimer(signal.ITIMER_PROF, 0)
                tried += 1
            path.write_bytes(sound)
    print(*failures.values(), f"{tried:,} damaged inputs, {len(failures)} kinds of failure.", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
