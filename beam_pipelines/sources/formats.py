"""The table of packed formats, and how each is known by its content."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.format import tfrecord
from beam_pipelines.sources.streams import BrokenStreamError, is_compressed, noticing_damage, open_unpacked

_HEAD_BYTES = 4096


@dataclass(frozen=True)
class FileStart:
    """What detection may look at."""

    path: str
    size: int = 0
    head: bytes = b""
    """The first bytes, after unpacking if the file is compressed."""
    is_compressed: bool = False

    @classmethod
    def of(cls, path: str, size: int) -> FileStart:
        head = storage.read_range(path, 0, min(size, _HEAD_BYTES))
        if not is_compressed(head):
            return cls(path, size, head)
        with contextlib.suppress(BrokenStreamError), noticing_damage(), open_unpacked(path) as stream:
            return cls(path, size, stream.read(_HEAD_BYTES), is_compressed=True)
        return cls(path, size, head)

    @property
    def name(self) -> str:
        return storage.basename(self.path).lower()

    @functools.cached_property
    def arrays(self) -> list[str]:
        """The names in a zip file that holds nothing but NumPy arrays."""
        if not self.head.startswith(b"PK\x03\x04") or b".npy" not in self.head:
            return []

        from beam_pipelines.sources.zip_members import list_zip

        with contextlib.suppress(BrokenStreamError), storage.open_read(self.path) as file:
            names = [info.filename for info in list_zip(file)]
            if all(name.endswith(".npy") for name in names):
                return [name.removesuffix(".npy") for name in names]
        return []


class Format(NamedTuple):
    """A kind of file that packs many samples."""

    description: str
    """For the manual's table of formats."""
    source: str
    """`module.name` in this package, imported on first use and called with a path and the options."""
    recognises: Callable[[FileStart], bool]
    endings: tuple[str, ...] = ()
    """Names that promise the format, so that a file with a damaged start is not passed over in silence."""
    unpacks: bool = False
    """It is also read from inside gzip, bzip2 or xz."""
    gives_way: bool = False
    """Such files often lie beside the real dataset, so in a folder they count only if there is no other."""
    together: bool = False
    """The source is called once, with the paths of all such files by their names in the input."""


def _magic(magic: bytes, *offsets: int) -> Callable[[FileStart], bool]:
    return lambda probe: any(probe.head.startswith(magic, offset) for offset in offsets or (0,))


def _is_tfrecord(probe: FileStart) -> bool:
    # TensorBoard's logs have the same framing.
    return tfrecord.is_head(probe.head) and "tfevents" not in probe.name


def _is_pickle(probe: FileStart) -> bool:
    return re.match(rb"\x80[\x02-\x05]", probe.head) is not None


_FIRST_KEY_IS_CIFARS = re.compile(
    rb"(\x95.{8})?}.{1,24}?(data|batch_label|filenames|(fine_|coarse_)?labels)[q\x94]", re.DOTALL
)


def _is_cifar(probe: FileStart) -> bool:
    if _is_pickle(probe) and _FIRST_KEY_IS_CIFARS.match(probe.head, 2):
        return not probe.name.endswith((".pkl", ".pickle", ".p", ".bin"))
    # The binary edition has no header.
    if probe.name in ("train.bin", "test.bin"):
        return probe.size > 0 and probe.size % 3074 == 0
    return re.fullmatch(r"(data_batch_\d|test_batch)(\.bin)?", probe.name) is not None


def _is_pairs(probe: FileStart) -> bool:
    has_files = re.search(rb"\xff\xd8\xff[\xdb\xe0\xe1]|PNG\r\n", probe.head[:256])
    return _is_pickle(probe) and (probe.name.endswith(".bin") or has_files is not None)


_PIXELS = re.compile(
    rb"^(?:[^,\n]*,){0,8}(?:[-+.\deE]+, ?){60}"  # A row of numbers.
    rb"|(?:(?:[a-z_ ]*pix[a-z_ .]*|\d+x)\d+\"?, ?\"?){60}"  # Their titles.
    rb"|(?<![\d ])(?:\d{1,3} ){60}",  # A cell of them.
    re.IGNORECASE | re.MULTILINE,
)


def _is_pixel_table(probe: FileStart) -> bool:
    return probe.name.endswith((".csv", ".csv.gz")) and _PIXELS.search(probe.head) is not None


_is_idx = _magic(b"\0\0\x08\x03")

# The first format that recognises a file has it.
FORMATS = {
    "recordio": Format(
        "MXNet and insightface RecordIO",
        "recordio.source.RecordIOSource",
        _magic(b"\x0a\x23\xd7\xce"),
        (".rec",),
    ),
    "lmdb": Format(
        "LSUN, Caffe, CRNN and other LMDB databases",
        "lmdb.source.LmdbSource",
        _magic(b"\xde\xc0\xef\xbe", 16, 24),
        ("data.mdb",),
    ),
    "hdf5": Format(
        "Arrays or image files in HDF5, also MATLAB 7.3",
        "arrays.hdf5.open_hdf5",
        _magic(b"\x89HDF\r\n\x1a\n", 0, 512, 1024, 2048),
        (".h5", ".hdf5"),
    ),
    "tfrecord": Format(
        "TFRecord files of tf.train.Example",
        "tfrecords.source.TFRecordSource",
        _is_tfrecord,
        (".tfrecord", ".tfrecords", ".tfrec", ".tfrecord.gz"),
        unpacks=True,
    ),
    "parquet": Format(
        "Images in Parquet, as on the Hugging Face hub",
        "parquet.source.ParquetSource",
        _magic(b"PAR1"),
        (".parquet",),
        together=True,
    ),
    "tar": Format(
        "Images in a tar file, also WebDataset",
        "archives.tar.open_tar",
        _magic(b"ustar", 257),
        (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"),
        unpacks=True,
        gives_way=True,
    ),
    "keras_insightface": Format(
        "Keras_insightface's index of paths",
        "trainers.keras_insightface.IndexSource",
        lambda probe: "image_names" in probe.arrays,
        gives_way=True,
    ),
    "npz": Format(
        "Several NumPy arrays",
        "arrays.numpy_files.open_npz",
        lambda probe: bool(probe.arrays),
        (".npz",),
        gives_way=True,
    ),
    "npy": Format(
        "One NumPy array",
        "arrays.numpy_files.open_npy",
        _magic(b"\x93NUMPY"),
        (".npy",),
        unpacks=True,
        gives_way=True,
    ),
    "zip": Format(
        "Images in a zip file, also StyleGAN's",
        "archives.zip.ZipSource",
        lambda probe: probe.head.startswith(b"PK\x03\x04") and not probe.name.endswith(".npz"),
        (".zip",),
        gives_way=True,
    ),
    "cifar": Format("CIFAR-10 and CIFAR-100 batches", "arrays.cifar.open_cifar", _is_cifar),
    "mnist": Format(
        "MNIST's IDX files", "arrays.mnist.open_idx", _is_idx, ("idx3-ubyte", "idx3-ubyte.gz"), unpacks=True
    ),
    "stacked_mnist": Format(
        "Three MNIST digits as the planes of one image; only on request",
        "arrays.mnist.StackedMnistSource",
        lambda probe: _is_idx(probe) and "t10k" not in probe.name,
        unpacks=True,
    ),
    "mat": Format(
        "MATLAB arrays, such as SVHN",
        "arrays.matlab.MatlabSource",
        _magic(b"MATLAB 5.0"),
        (".mat",),
        gives_way=True,
    ),
    "csv": Format(
        "Tables of pixels, such as Kaggle's digits and FER2013",
        "arrays.pixel_tables.PixelTableSource",
        _is_pixel_table,
        unpacks=True,
        gives_way=True,
    ),
    "pairs": Format(
        "insightface's verification pairs", "trainers.pairs.PairsSource", _is_pairs, gives_way=True
    ),
    "pickle": Format(
        "Pickled NumPy arrays",
        "arrays.pickled.open_pickle",
        lambda probe: _is_pickle(probe) and b"numpy" in probe.head,
        (".pkl", ".pickle", ".pkl.gz"),
        unpacks=True,
        gives_way=True,
    ),
}


def format_of(probe: FileStart, preferred: str = "auto") -> str | None:
    """The format that the content shows, else the one that the name promises."""
    for name in sorted(FORMATS, key=lambda name: name != preferred):
        if (FORMATS[name].unpacks or not probe.is_compressed) and FORMATS[name].recognises(probe):
            return name
    return next((name for name, format in FORMATS.items() if probe.name.endswith(format.endings)), None)
