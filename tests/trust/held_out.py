"""A model of guarantee 7: random edits, flags, updates, merges, re-splits and loader folds on known families.

    python -m tests.trust.held_out --sequences 2000

Each picture is one flat colour, which spells its number at any size. So the checks know every record's
picture and family without the keys, hashes or lists that the product keeps.
"""

import argparse
import functools
import io
import itertools
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.job.job import make_job
from beam_pipelines.options.inheritance import job_options
from beam_pipelines.pipeline.output_claim import claim_output
from tests.beam_pipelines.stages.by_hand import run_stages

DEALS = [{"split": "val=0.3"}, {"split": "val=0.25,test=0.25"}, {"folds": 3}, {"split": "val=3"}]
CHANGES = [
    *({"size": 3}, {"size": "none"}, {"encoding": "raw"}, {"encoding": "none"}, {"seed": 7}),
    *({"layout": "webdataset", "encoding": "png"}, {"layout": "none"}, {"num_shards": 2}),
    *({"dedupe": True}, {"dedupe": False}, {"max_per_class": 4}, {"max_per_class": "none"}),
    *({"fraction": 0.7}, {"fraction": "none"}, {"min_per_class": 3}, {"min_per_class": "none"}),
]


def colour(picture):
    return picture % 256, picture // 256, 7


@functools.cache
def png(picture):
    Image.new("RGB", (6, 6), colour(picture)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def picture_of(pixels):
    return int(pixels[0, 0, 0]) + 256 * int(pixels[0, 0, 1])


def convert(**flags):
    job = make_job(job_options(flags), steps=())
    with claim_output(job) as finished:
        if not finished:
            run_stages(job)


class World:
    """A user's input: a list of [name, picture], stored as files or as the rows of an array."""

    def __init__(self, seed, root):
        self.dice, self.root, self.out = random.Random(seed), root, root / "out"
        self.kind = self.dice.choice(["folders", "patients", "roboflow", "rows"])
        self.items, self.gone, self.extra, self.on_disk = [], [], [], {}
        self.family, self.label, self.numbers = {}, {}, itertools.count(1)
        self.split_of, self.classes, self.dropped, self.counts = {}, [], set(), Counter()
        self.flags = (
            {"group_column": "patient", "label_file": root / "t.csv"} if self.kind == "patients" else {}
        )
        self.inputs = [root / ("in.npz" if self.kind == "rows" else "in")]
        for _ in range(self.dice.randint(12, 18)):
            self.add(classes="mt")

    def pictures(self):
        return [*(picture for _, picture in self.items), *self.extra]

    def place(self, picture):
        name = f"{self.dice.choice('abxy')}{next(self.numbers)}"
        name = f"s{self.family[picture]}_png.rf.{name}" if self.kind == "roboflow" else name
        self.items.insert(self.dice.randint(0, len(self.items)), [name, picture])

    def add(self, classes="amtz"):
        picture = next(self.numbers)
        has_kin = self.kind in ("patients", "roboflow") and self.family and self.dice.random() < 0.35
        self.family[picture] = self.dice.choice(list(self.family.values())) if has_kin else picture
        self.label[picture] = self.dice.choice(classes)
        self.place(picture)
        if self.dice.random() < 0.15:
            self.place(picture)

    def copy(self):
        self.place(self.dice.choice(self.items)[1])

    def remove(self):
        self.gone.append(self.items.pop(self.dice.randrange(len(self.items)))[1])

    def restore(self):
        if self.gone:
            self.place(self.gone.pop(self.dice.randrange(len(self.gone))))

    def rename(self):
        self.place(self.items.pop(self.dice.randrange(len(self.items)))[1])

    def swap(self):
        one, other = self.dice.sample(self.items, 2)
        if self.kind != "roboflow":  # There the name is what makes the family.
            one[1], other[1] = other[1], one[1]

    def store(self):
        if self.kind == "rows":
            images = np.array([np.full((6, 6, 3), colour(picture), np.uint8) for _, picture in self.items])
            np.savez(self.inputs[0], images=images, labels=[self.label[picture] for _, picture in self.items])
            return self.touch(self.inputs[0])
        files = {f"{self.label[picture]}/{name}.png": picture for name, picture in self.items}
        for key in self.on_disk.keys() - files.keys():
            (self.inputs[0] / key).unlink()
        for key, picture in files.items():
            if self.on_disk.get(key) != picture:
                (path := self.inputs[0] / key).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(png(picture))
                self.touch(path)
        self.on_disk = files
        rows = "".join(f"{key},p{self.family[picture]}\n" for key, picture in files.items())
        (self.root / "t.csv").write_text(f"file,patient\n{rows}")
        return self.touch(self.root / "t.csv")

    def touch(self, path):
        """Edits come faster here than the file system's clock ticks."""
        os.utime(path, (time := 1e9 + next(self.numbers), time))

    def read(self, folder):
        """The split, picture and record of each sample. No family may straddle."""
        found = [
            (split, picture_of(record.pixels()), record)
            for split in read_manifest(str(folder)).splits
            for record in open_dataset(folder, split)
        ]
        self.assert_apart((split, picture) for split, picture, _ in found)
        return found

    def assert_apart(self, pairs):
        homes = {}
        for split, picture in pairs:
            assert homes.setdefault(self.family[picture], split) == split, f"{picture}'s family straddles"

    def check(self):
        self.stored, classes = self.read(self.out), read_manifest(str(self.out)).classes
        assert classes[: len(self.classes)] == self.classes, "a class has changed its id"
        self.classes = classes
        for split, picture, record in self.stored:
            assert self.split_of.setdefault(self.family[picture], split) == split, f"{picture} has moved"
            assert classes[record.label] == self.label[picture], f"{picture} has another label"
            assert picture not in self.dropped, f"{picture} was dropped, and is back"
        if (
            not {"dedupe", "max_per_class", "fraction", "min_per_class"}
            & read_manifest(str(self.out)).config.keys()
        ):
            wanted = Counter(picture for picture in self.pictures() if picture not in self.dropped)
            assert Counter(picture for _, picture, _ in self.stored) == wanted

    def update(self):
        flags, edits = {}, [self.add, self.add, self.copy, self.remove, self.restore, self.rename, self.swap]
        if not self.dropped and self.dice.random() < 0.25:
            copies = Counter(self.pictures())
            for _, picture, record in [each for each in self.stored if copies[each[1]] == 1][:1]:
                self.dropped, flags, edits = {picture}, {"drop": self.root / "drop.txt"}, [self.add]
                flags["drop"].write_text(record.key)
        for edit in self.dice.choices(edits, k=self.dice.randint(0, 5)):
            edit()
        self.store()
        if self.kind in ("folders", "roboflow") and not (self.extra or flags) and self.dice.random() < 0.15:
            # A second input that shares a key gives all keys a prefix.
            key, picture = self.dice.choice(sorted(self.on_disk.items()))
            (path := self.root / "more" / key).parent.mkdir(parents=True)
            path.write_bytes(png(picture))
            self.inputs.append(self.root / "more")
            self.extra.append(picture)
        flags |= self.dice.choice(CHANGES) if self.dice.random() < 0.6 else {}
        if flags.get("encoding") == "raw":
            flags["layout"] = "none"
        convert(input=self.inputs, output=self.out, update=True, allow_removals=True, **flags)
        (self.root / "drop.txt").unlink(missing_ok=True)
        self.check()

    def split_again(self):
        """Pools the dataset, alone or merged with a copy of some of it, and deals it out anew."""
        inputs = [f"train={self.out}"]
        if self.dice.random() < 0.5:
            convert(input=self.out, output=self.root / "part", limit=6, overwrite=True)
            inputs.append(f"train={self.root / 'part'}")
            self.counts["merges"] += 1
        deal = self.dice.choice(DEALS) | {"seed": self.dice.randrange(99)}
        convert(input=inputs, output=self.root / "again", overwrite=True, **deal)
        self.read(self.root / "again")

    def load_folds(self):
        """Deals the folds of one split, or reads those that the dataset has."""
        is_stored = "folds" in read_manifest(str(self.out)).config
        dataset = open_dataset(self.out, None if is_stored else self.dice.choice(self.stored)[0])
        pictures = {record.key: picture for _, picture, record in self.stored}
        folds = [
            dataset.numpy_dataset(fields="key", fold=n, folds=2 + is_stored, held_out=True) for n in (0, 1)
        ]
        self.assert_apart((n, pictures[key]) for n in (0, 1) for batch in folds[n] for key in batch)


def run_sequence(seed):
    """Returns how many steps of each kind were checked. Raises AssertionError."""
    with tempfile.TemporaryDirectory() as folder:
        world = World(seed, Path(folder))
        world.store()
        convert(input=world.inputs, output=world.out, **world.flags, **world.dice.choice(DEALS))
        world.check()
        steps = world.dice.choices([world.update, world.split_again, world.load_folds], [6, 1, 1], k=4)
        for step in steps:
            try:
                step()
                world.counts[step.__name__] += 1
            except UsageError as error:
                # An update always has its old splits to keep. A new deal may lack families.
                if step == world.update or "too few" not in str(error):
                    raise
                world.counts["refused"] += 1
        return world.counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="The first seed.")
    arguments, total = parser.parse_args(), Counter()
    for number, seed in enumerate(range(arguments.first, arguments.first + arguments.sequences), 1):
        try:
            total += run_sequence(seed)
        except (AssertionError, UsageError) as error:
            total["FAILED"] += 1
            print(f"Seed {seed}: {error!r}", flush=True)
        if number % 50 == 0 or number == arguments.sequences:
            print(f"{number} sequences: {dict(total)}", flush=True)
    raise SystemExit(total["FAILED"] > 0)
