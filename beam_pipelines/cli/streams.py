"""All that the command prints passes through here, so that no name, secret or closed stream does harm."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from beam_pipelines.wording import without_secrets

# Controls and the marks that reverse text. A return that starts a write is the progress bar's.
_NOT_TEXT = re.compile(r"(?!\A\r)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def open_closed_streams() -> None:
    """Otherwise a shard could get the number of stderr, and with it every warning of a native library."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for number, name in enumerate(("stdout", "stderr"), start=1):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(number, "w", closefd=False))
    os.environ["PYTHON_COLORS"] = "0"  # Python's own colours, as in --help, would be spelled out.


@contextlib.contextmanager
def plain_streams() -> Iterator[None]:
    """Stdout holds a command's result, so losing it is a failure. A job goes on without stderr."""
    out, err = (cast(TextIO, _Plain(stream, stream is sys.stdout)) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


class _Plain:
    """Spells out what a terminal would obey, as JSON does, and what the stream's encoding lacks."""

    def __init__(self, stream: TextIO, essential: bool) -> None:
        self._stream, self._essential = stream, essential

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        plain = _NOT_TEXT.sub(lambda found: f"\\u{ord(found[0]):04x}", without_secrets(text))
        self._attempt(self._stream.write, plain.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, call: Callable[..., object], *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # Python would fail again when it flushes at exit.
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._essential:
                raise
