"""A framework's exception as one line for a user."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from transforms.errors import SetupError

_OUT_OF_MEMORY = re.compile(
    r"out.of.memory|\bOOM\b|(failed to|can't) allocate|ALLOC_FAILED|bad_alloc|MemoryError|ResourceExhausted",
    re.IGNORECASE,
)


class RemoteError(Exception):
    """An exception of another process by its name and text, since a framework's own may not pickle."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(name, text)
        self.name = name

    def __str__(self) -> str:
        return self.args[1]


@contextlib.contextmanager
def explained(what: str, remedy: str = "") -> Iterator[None]:
    """Turns any exception into a SetupError that says `what` went wrong, why, and the `remedy`."""
    try:
        yield
    except SetupError:
        raise
    except Exception as error:
        # The whole text, as ONNX Runtime names the cause only after several hundred characters.
        if _OUT_OF_MEMORY.search(f"{_name(error)}: {error}"):
            remedy = "It ran out of memory. Lower --teacher_batch_size, or on the CPU --direct_num_workers."
        raise SetupError(f"{what} ({_gist(error)}). {remedy}".strip()) from error


def _name(error: Exception) -> str:
    return error.name if isinstance(error, RemoteError) else type(error).__name__


def _gist(error: Exception) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    # TorchScript and MXNet put a traceback before the reason.
    inner = re.findall(r"^\w*Error: (.+)", text, re.MULTILINE) if "Traceback" in text else []
    words = " ".join((inner[-1] if inner else text).split()).rstrip(".")
    return f"{_name(error)}: {words[:240]}{'...' if len(words) > 240 else ''}"
