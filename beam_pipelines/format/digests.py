"""Fingerprints of values, keys and users' code. Each is the same in every process."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import datetime
import enum
import functools
import hashlib
import inspect
import numbers
import os
import pickle
import re
import sys
import types
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from google_crc32c import extend as crc32c
from zlib_ng.zlib_ng import crc32  # The values of zlib, several times as fast.

if TYPE_CHECKING:
    import numpy as np

_PROJECT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_NOT_OWN = (
    *(os.path.join(_PROJECT, package, "") for package in ("beam_pipelines", "transforms")),
    *(os.path.join(os.path.dirname(inspect.__file__), ""), "<frozen"),
)
_PRINTED = (numbers.Number, range, slice, enum.Enum, datetime.date, datetime.timedelta)
_WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__func__", "__self__"),
    **dict.fromkeys((staticmethod, classmethod), ("__func__",)),
    property: ("fget",),
    re.Pattern: ("pattern", "flags"),
    **dict.fromkeys((argparse.Namespace, types.SimpleNamespace), ("__dict__",)),
}
"""The attributes that say all about an object of each type."""


def digest(values: Iterable[object]) -> str:
    """A fingerprint of values whose repr is stable."""
    hasher = hashlib.blake2b(digest_size=16)
    for value in values:
        hasher.update(repr(value).encode("utf-8", "surrogateescape") + b"\n")
    return hasher.hexdigest()


def short_digest(*values: object, content: bytes = b"") -> int:
    """64 bits that stand for some plain values and a block of bytes."""
    hashed = hashlib.sha256(ascii(values).encode())
    hashed.update(content)
    return int.from_bytes(hashed.digest()[:8], "little")


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """64 bits for each text. Every seeded draw starts from those of a key, so they must never change."""
    import numpy as np

    blake = hashlib.blake2s
    digests = [blake(text.encode("utf-8", "surrogateescape"), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(digests), "<u8")


def key_hash(key: str) -> int:
    """63 bits that the views of an image share, whichever shards they are in."""
    hashed = hashlib.blake2b(key.encode("utf-8", "surrogateescape"), digest_size=8).digest()
    return int.from_bytes(hashed, "little") >> 1


def hash_content(image: bytes, size: tuple[int, int] | None) -> int:
    """64 bits for an image file, or for raw pixels of this `size`.

    Datasets store it, so it must never change. Every job takes it, so it is made of two cheap checksums.
    """
    low = crc32c(0, image)
    return crc32(image) << 32 | (int(crc32c(low, b"%d %d" % size) if size else low) or 1)


def hash_files(files: Sequence[bytes]) -> list[int]:
    """What `hash_content` gives for each."""
    return [crc32(file) << 32 | (crc32c(0, file) or 1) for file in files]


def hash_blocks(blocks: Iterable[bytes]) -> int:
    """What `hash_content` gives for the file that these make up."""
    high = low = 0
    for block in blocks:
        high, low = crc32(block, high), int(crc32c(low, block))
    return high << 32 | (low or 1)


def describe_code(code: Any) -> str:
    """What can be seen of a user's function or object: its source, and the values that it uses."""
    describe = _Describer()
    if inspect.isfunction(code):
        return digest([describe.function(code)])
    if inspect.ismethod(code):
        return digest(map(describe_code, (code.__func__, code.__self__)))
    if inspect.isclass(code):
        return digest([_source_of(code), describe.value(code)])
    carried = [type(code), code, getattr(code, "__dict__", None)]
    return digest([_source_of(type(code)), describe.value(carried)])


class _Describer:
    """Follows the user's own code to all that it reads. Code of an installed library counts as its source."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}

    def function(self, function: Any) -> object:
        names, scope = sorted(_names_in(function.__code__)), function.__globals__
        read = [scope[name] for name in names if name in scope]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                read.append(cell.cell_contents)
        for holder in read:  # The list grows, to reach `package.settings.LEVEL`.
            if inspect.ismodule(holder) and _is_own(getattr(holder, "__file__", None)):
                found = (vars(holder)[name] for name in names if name in vars(holder))
                read += [each for each in found if not any(each is other for other in read)]
        return _source_of(function), self.value([function.__defaults__, function.__kwdefaults__, *read])

    def value(self, value: Any) -> object:
        if isinstance(value, str | bytes | int | float | None):
            return value
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        parts = self._parts(value)
        if isinstance(value, list | tuple | dict):  # Equal data counts alike, whether or not it is shared.
            del self._seen[id(value)]
        return parts

    def _parts(self, value: Any) -> object:
        """Data by content and code by source; of anything else only the type, as its state may not repeat."""
        if isinstance(value, list | tuple | dict):
            return list(map(self.value, value.items() if isinstance(value, dict) else value))
        if isinstance(value, set | frozenset):
            return sorted(repr(_Describer().value(item)) for item in value)
        if inspect.isfunction(value) and _is_own(value.__code__.co_filename):
            return self.function(value)
        if inspect.isclass(value):
            return self._class(value)
        if hasattr(value, "__array_interface__") or hasattr(value, "__fspath__"):
            return hashlib.blake2b(pickle.dumps(value, 4)).hexdigest()
        if hasattr(type(value), "state_dict"):  # A PyTorch module.
            return repr(value), self.value(dict(value.state_dict()))
        if hasattr(type(value), "get_weights"):  # A Keras model.
            return self.value(value.get_weights())
        if hasattr(type(value), "detach"):
            return self.value(value.detach().cpu().double().numpy())
        for kind, names in _WRAPPERS.items():
            if isinstance(value, kind):
                return self.value([getattr(value, name) for name in names])
        if isinstance(value, _PRINTED):
            return repr(value)
        own = getattr(value, "__dict__", {})
        if inspect.isfunction(value) or "__wrapped__" in own:
            return _source_of(value), self.value(own.get("__wrapped__"))
        if dataclasses.is_dataclass(value):
            own = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
        elif not _is_own_class(type(value)):
            return type(value).__qualname__
        return self.value([type(value), own])

    def _class(self, kind: type) -> object:
        if not _is_own_class(kind):
            return kind.__qualname__
        members = {
            name: member
            for name, member in vars(kind).items()
            if not name.startswith("__") or inspect.isfunction(member)
        }
        return kind.__qualname__, self.value([*kind.__bases__, members])


def _names_in(code: types.CodeType) -> set[str]:
    """With those of the comprehensions and functions inside it."""
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if inspect.iscode(inner)))


def _is_own(file: str | None) -> bool:
    """Whether code is the user's, and not that of Python, of an installed library or of this project."""
    return file is not None and not file.startswith(_NOT_OWN) and "-packages" not in file


def _is_own_class(kind: type) -> bool:
    """The module of a notebook has no file, and that of a --step is not imported."""
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or _is_own(getattr(module, "__file__", None))


def _source_of(code: Any) -> object:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # Typed at a prompt, or built in.
        compiled = getattr(code, "__code__", code)
        if not inspect.iscode(compiled):
            return getattr(code, "__qualname__", None)
        constants = [
            _source_of(c) if inspect.iscode(c) else _Describer().value(c) for c in compiled.co_consts
        ]
        return compiled.co_code, compiled.co_names, constants
