"""Fingerprints of values, keys and users' code. Each is the same in every process."""

from __future__ import annotations

import hashlib
import inspect
import pickle
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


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


def describe_code(code: Any) -> str:
    """What can be seen of a user's function or object: its source, and the values that it carries."""
    if inspect.isfunction(code):
        cells = [cell.cell_contents for cell in code.__closure__ or ()]
        names = [code.__globals__[name] for name in code.__code__.co_names if name in code.__globals__]
        carried = [code.__defaults__, code.__kwdefaults__, *cells, *names]
        return digest([_source_of(code), *map(_describe_value, carried)])
    if inspect.isclass(code):
        return digest([_source_of(code)])
    if inspect.ismethod(code):
        return digest([describe_code(code.__func__), describe_code(code.__self__)])
    if hasattr(code, "func") and hasattr(code, "keywords"):  # functools.partial
        return digest([describe_code(code.func), _describe_value((code.args, code.keywords))])
    return digest(
        [_source_of(type(code)), _describe_value(code), _describe_value(getattr(code, "__dict__", None))]
    )


def _source_of(code: Any) -> object:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # Typed at a prompt, or built in.
        compiled = getattr(code, "__code__", None)
        if compiled is None:
            return _members_of(code) if code.__module__ == "__main__" else code.__qualname__
        return compiled.co_code, compiled.co_names, [c for c in compiled.co_consts if not inspect.iscode(c)]


def _members_of(kind: type) -> list[object]:
    """Stands for the source of a class in a notebook, which Python cannot find."""
    found: list[object] = [kind.__qualname__, *map(_source_of, kind.__bases__)]
    for name, value in vars(kind).items():
        member = getattr(value, "__func__", getattr(value, "fget", value))
        if inspect.isfunction(member):
            read = [member.__globals__.get(each) for each in member.__code__.co_names]
            found.append((name, _source_of(member), _describe_value(read)))
        elif not name.startswith("__"):
            found.append((name, _describe_value(member)))
    return found


def _describe_value(value: Any) -> object:
    """Data by content and code by source; of anything else only the type, since its state may not repeat."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_describe_value(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe_value(item)) for item in value)
    if isinstance(value, dict):
        return [_describe_value(item) for item in value.items()]
    if inspect.isfunction(value):
        return _source_of(value)
    if hasattr(value, "__array_interface__") or hasattr(value, "__fspath__"):
        return hashlib.blake2b(pickle.dumps(value, 4)).hexdigest()
    if inspect.isclass(value):
        return value.__qualname__
    if hasattr(type(value), "state_dict"):  # A PyTorch module.
        return repr(value), _describe_value(dict(value.state_dict()))
    if hasattr(type(value), "get_weights"):  # A Keras model.
        return _describe_value(value.get_weights())
    if hasattr(type(value), "detach"):
        return _describe_value(value.detach().cpu().double().numpy())
    return type(value).__qualname__
