"""Reading pickles without running code: plain containers, numbers, text, bytes and NumPy data only.

No name in a pickle is ever imported. The few that are allowed map to functions in this file, which check
their arguments: NumPy's own would build arrays of raw pointers if they were asked to.
"""

from __future__ import annotations

import io
import math
import pickle
import re
from collections.abc import Callable
from typing import Any

import numpy as np


class PickleError(ValueError):
    """The pickle is damaged or refused. The text reads well after a file's name and a colon."""


class RefusedError(PickleError):
    """The pickle asks for something that is not plain data."""


def loads(data: bytes) -> Any:
    """The value of a pickle. The strings of Python 2 come back as bytes, dictionary keys included."""
    return SafeUnpickler(io.BytesIO(data), encoding="bytes").load()


class _Dtype:
    """Stands for a dtype, whose own `__setstate__` believes whatever flags and sizes it is given."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        if not re.fullmatch(r"[biufcSUO]\d+", _text(code)):
            raise RefusedError(f"the pickle holds an array of type {_text(code)}, which is not allowed")
        self.value = np.dtype("O" if _text(code).startswith("O") else _text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    """Stands for an array, which a pickle first creates and later fills."""

    def __init__(self, *_: object) -> None:
        self.value = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        if dtype.value.hasobject:
            if len(data) != math.prod(shape):
                raise ValueError("wrong number of items")
            self.value = np.fromiter(data, object, len(data)).reshape(shape)
        else:
            self.value = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any = "C", axes: Any = None) -> np.ndarray:
    if axes is not None:
        return np.frombuffer(data, dtype.value).reshape(shape).transpose(axes)
    return np.frombuffer(data, dtype.value).reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.value)[0] if data else dtype.value.type()


def _bytes(text: str | bytes = b"", encoding: str = "latin1") -> bytes:
    """How Python 3 writes bytes in protocols 0 to 2."""
    if _text(encoding) not in ("latin1", "latin-1"):
        raise RefusedError(f"the pickle asks for the codec {_text(encoding)}, which is not allowed")
    return text if isinstance(text, bytes) else text.encode("latin1")


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("latin1")


_ALLOWED: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "collections.OrderedDict": dict,
}


# The unpickler in C sizes its memo by a number in the file, so that a few damaged bytes can cost gigabytes.
class SafeUnpickler(pickle._Unpickler):
    def load(self) -> Any:
        """Raises PickleError for all but the file's own errors."""
        try:
            return _finished(super().load(), {})
        except (PickleError, OSError):
            raise
        except Exception as error:  # Damage can make the pickle machine raise nearly anything.
            raise PickleError("the pickle is damaged or cut short") from error

    def find_class(self, module: str, name: str) -> Any:
        usual = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        allowed = _ALLOWED.get(f"{usual}.{name}")
        if allowed is None:
            raise RefusedError(
                f"the pickle asks for {module}.{name}, which is not allowed: it could run code"
            )
        # A fresh function, since a pickle can set attributes on whatever it is handed.
        return lambda *arguments: allowed(*arguments)


def _finished(value: Any, seen: dict[int, Any]) -> Any:
    """`value` with arrays in place of their stand-ins. What is shared is visited once."""
    if not isinstance(value, (_Array, _Dtype, list, tuple, dict)):
        return value
    if id(value) not in seen:
        if isinstance(value, dict):
            seen[id(value)] = {key: _finished(item, seen) for key, item in value.items()}
        elif isinstance(value, (list, tuple)):
            seen[id(value)] = type(value)(_finished(item, seen) for item in value)
        elif isinstance(value, _Array) and value.value.dtype.hasobject:
            items = (_finished(item, seen) for item in value.value.flat)
            seen[id(value)] = np.fromiter(items, object, value.value.size).reshape(value.value.shape)
        else:
            seen[id(value)] = value.value
    return seen[id(value)]
