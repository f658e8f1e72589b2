"""A framework's exception as one line for a user."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from transforms.errors import SetupError


@contextlib.contextmanager
def explained(what: str, remedy: str = "") -> Iterator[None]:
    """Turns any exception into a SetupError that says `what` went wrong, why, and the `remedy`."""
    try:
        yield
    except SetupError:
        raise
    except Exception as error:
        reason = _gist(error)
        if re.search(r"out of memory|\bOOM\b|failed to allocate|MemoryError", reason, re.IGNORECASE):
            remedy = "Lower --teacher_batch_size or --direct_num_workers."
        raise SetupError(f"{what} ({reason}). {remedy}".strip()) from error


def _gist(error: Exception) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    # TorchScript and MXNet put a traceback before the reason.
    inner = re.findall(r"^\w*Error: (.+)", text, re.MULTILINE) if "Traceback" in text else []
    words = " ".join((inner[-1] if inner else text).split()).rstrip(".")
    return f"{type(error).__name__}: {words[:240]}{'...' if len(words) > 240 else ''}"
