"""Reading a file as one stream, through gzip, bzip2 or xz where it is so compressed."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_MOST_EXPANSION = 200
_HARMLESS_BYTES = 1 << 30


class BrokenStreamError(OSError):
    """The stored bytes are wrong. It has no errno, unlike an error of the system, which may pass."""


class CutShortError(BrokenStreamError):
    """The stream ends early. Unlike other damage, that casts no doubt on the bytes before."""


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_OPENERS))


@contextlib.contextmanager
def open_unpacked(path: str) -> Iterator[IO[bytes]]:
    """The content of a file, compressed or not. In a compressed one, a seek costs as much as reading."""
    with storage.open_read(path) as file:
        head = file.read(8)
        file.seek(0)
        opener = next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
        with opener(file) if opener else contextlib.nullcontext(file) as stream:
            yield stream


@contextlib.contextmanager
def noticing_damage() -> Iterator[None]:
    """Turns the many errors of decompressors into BrokenStreamError."""
    try:
        yield
    except EOFError:
        raise CutShortError("it is cut short") from None
    except (zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise BrokenStreamError(str(error)) from None
    except OSError as error:
        # gzip and bz2 raise these two classes themselves. Subclasses come from the file system.
        if error.errno or type(error) not in (OSError, gzip.BadGzipFile):
            raise
        raise BrokenStreamError(str(error)) from None


@contextlib.contextmanager
def refusing_damage(path: str, format: str) -> Iterator[None]:
    """Turns damage into a UsageError, where nothing of the file can be trusted without that part."""
    try:
        with noticing_damage():
            yield
    except BrokenStreamError as error:
        raise UsageError(
            f"{path} cannot be read as {format}: {error}. Check --input, or copy it again."
        ) from None


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    """Raises BrokenStreamError."""
    with noticing_damage():
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data


def check_expansion(path: str, stored: int, unpacked: int) -> None:
    """Refuses a small file that would keep the job busy for days. No set of images shrinks so much."""
    if unpacked > max(_HARMLESS_BYTES, stored * _MOST_EXPANSION):
        raise UsageError(
            f"{path} unpacks to over 1 GiB and over {_MOST_EXPANSION} times its size. "
            "If you trust it, store it uncompressed."
        )
