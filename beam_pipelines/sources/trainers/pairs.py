"""insightface's verification sets: a pickle of 2P encoded images and P flags that say "the same person"."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources import safe_pickle
from beam_pipelines.sources.base import Entry, NoImagesError, Source
from beam_pipelines.sources.spans import located, read_entries
from transforms.headers import SNIFF_BYTES, sniff
from transforms.sample import Sample

PARTITION_IMAGES = 4096
_MARK = b"\0place of image\0"
_PLACE = struct.Struct("<QQ")
_STRING_OPCODES = (
    *(pickle.STRING, pickle.BINSTRING, pickle.SHORT_BINSTRING),
    *(pickle.BINBYTES, pickle.SHORT_BINBYTES, pickle.BINBYTES8, pickle.BYTEARRAY8),
    *(pickle.UNICODE, pickle.BINUNICODE, pickle.SHORT_BINUNICODE),
)


class PairsSource(Source):
    """Keys are image numbers: pair i is 2i and 2i + 1, a group. Both have the pair's flag as their label."""

    ordered = paired = True
    class_names = ("different", "same")

    def __init__(self, path: str, options: SourceOptions) -> None:
        self.path = path
        self.files = [path]
        try:
            with storage.open_read(path) as file:
                content = _Outliner(file).load()
        except safe_pickle.PickleError as error:
            raise UsageError(f"{path}: {error}. Check --input, or copy it again.") from None
        if not (_is_sequence(content) and len(content) == 2 and all(map(_is_sequence, content))):
            raise NoImagesError(
                f"{path} is a pickle, but not of images and same/different flags. Check --input."
            )
        images, flags = content
        self.places = np.array([_place(image) for image in images], np.int64)
        if not self.places.any():
            raise NoImagesError(f"{path} is a pickle, but holds no encoded images. Check --input.")
        if len(images) != 2 * len(flags):
            raise UsageError(
                f"{path} has {len(images)} images and {len(flags)} flags, but each pair of images needs one "
                "flag. Write it again."
            )
        if not all(np.isscalar(flag) and flag in (0, 1) for flag in flags):
            raise UsageError(f"{path} has flags other than true and false. Write it again.")
        self.flags = np.array(flags, np.uint8)

    def partitions(self) -> range:
        return range(0, len(self.places), PARTITION_IMAGES)

    def scan(self, partition: int) -> Iterator[Entry]:
        places = self.places[partition : partition + PARTITION_IMAGES].tolist()
        for number, (offset, size) in enumerate(places, partition):
            pair, fault = number // 2, None if size else "not an encoded image"
            yield Entry(str(number), int(self.flags[pair]), None, offset, size, group=pair, fault=fault)

    def read(self, partition: int, entries: Sequence[Entry]) -> Iterator[Sample]:
        for entry, pickled in read_entries(self.path, entries):
            try:
                data = _as_bytes(safe_pickle.loads(pickled + pickle.STOP))
            except safe_pickle.PickleError as error:
                yield Sample(entry.key).rejected(str(error))
                continue
            yield located(Sample(entry.key, data), self.path, entry.offset, pickled)


class _Outliner(safe_pickle.SafeUnpickler):
    """Swaps each string that is an image for the place of its opcode, so that one image is held at a time."""

    stack: list[Any]

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="bytes")
        self.file = file
        usual = safe_pickle.SafeUnpickler.dispatch
        own = {code[0]: self._swapping(usual[code[0]]) for code in _STRING_OPCODES}
        # Frames only buffer, and would put the file's position ahead of the opcode's.
        own[pickle.FRAME[0]] = lambda _: file.read(8)
        own[pickle.BUILD[0]] = self._fitting(usual[pickle.BUILD[0]])
        self.dispatch = usual | own  # type: ignore[misc]

    def find_class(self, module: str, name: str) -> Any:
        make = super().find_class(module, name)
        return lambda *arguments: arguments[0] if arguments and _is_place(arguments[0]) else make(*arguments)

    def _swapping(self, load: Callable[[Any], None]) -> Callable[[Any], Any]:
        def swap(_: object) -> None:
            offset = self.file.tell() - 1
            load(self)
            if sniff(_as_bytes(self.stack[-1][:SNIFF_BYTES])):
                self.stack[-1] = _MARK + _PLACE.pack(offset, self.file.tell() - offset)

        return swap

    def _fitting(self, build: Callable[[Any], None]) -> Callable[[Any], Any]:
        def fit(_: object) -> None:
            """An array's shape is that of the image which its state no longer holds."""
            state = self.stack[-1]
            if isinstance(state, tuple) and len(state) >= 4 and _is_place(state[-1]):
                self.stack[-1] = (-1, *state[-3:])
            build(self)

        return fit


def _is_place(value: object) -> bool:
    return isinstance(value, bytes) and value.startswith(_MARK) and len(value) == len(_MARK) + _PLACE.size


def _place(image: Any) -> tuple[int, int]:
    """The offset and size of an outlined image; zeros for anything else."""
    stored = image.tobytes() if isinstance(image, np.ndarray) else image
    offset, size = _PLACE.unpack_from(stored, len(_MARK)) if _is_place(stored) else (0, 0)
    return offset, size


def _as_bytes(value: str | bytes | bytearray) -> bytes:
    """Python 3 writes bytes as Latin-1 text in protocols 0 to 2."""
    return value.encode("latin1", "replace") if isinstance(value, str) else bytes(value)


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
