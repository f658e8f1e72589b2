"""Small inputs for tests, made with Pillow and NumPy."""

import io

import numpy as np
from PIL import Image

from beam_pipelines.sources.base import Entry, Source
from transforms.sample import Sample


def image_bytes(seed, size=(24, 16), format="JPEG"):
    """A smooth picture that differs from seed to seed."""
    corners = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(corners).resize(size, Image.Resampling.BICUBIC).save(encoded, format)
    return encoded.getvalue()


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def class_folders(root, counts, size=(24, 16)):
    """`counts[folder]` JPEGs in each folder. Returns their bytes by relative path."""
    names = [
        f"{folder}/{number:03d}.jpg".lstrip("/")
        for folder, count in counts.items()
        for number in range(count)
    ]
    files = {name: image_bytes(seed, size) for seed, name in enumerate(names)}
    write_files(root, files)
    return files


_LISTED_IMAGE = image_bytes(0)


class Listed(Source):
    """A source of given entries, in partitions of ten. A key that starts with `bad` has no image."""

    def __init__(self, entries, class_names=None):
        self.entries = [entry if isinstance(entry, Entry) else Entry(*entry) for entry in entries]
        self.class_names = class_names

    def partitions(self):
        return range(0, len(self.entries), 10)

    def scan(self, partition):
        return iter(self.entries[partition : partition + 10])

    def read(self, partition, entries):
        for entry in entries:
            # The key follows the end of the JPEG, because equal files would be one family.
            image = _LISTED_IMAGE + entry.key.encode("utf-8", "surrogateescape")
            yield Sample(entry.key, data=b"" if entry.key.startswith("bad") else image)
