"""Calling a function in a new interpreter, so that what it imports, prints or crashes stays there."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from transforms.errors import SetupError

Result = TypeVar("Result")


def child_command(main: Callable[[], object]) -> list[str]:
    """The command that runs `main`, a function of this package, in a new interpreter with our import path."""
    # Our package's folder comes first only while it is imported: a user's `transforms.py` must not hide it.
    imports = f"import sys; sys.path[:] = sys.argv[1:]; import {main.__module__} as m; del sys.path[0]"
    folders = map(str, [Path(__file__).parents[2], *sys.path])
    return [sys.executable, "-c", f"{imports}; m.{main.__name__}()", *folders]


def call_in_child(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, all of which must pickle. Any failure raises SetupError."""
    call = pickle.dumps((function, arguments))
    done = subprocess.run(child_command(_answer), input=call, capture_output=True)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:240]
        raise SetupError(f"The process that tried the teacher died (status {done.returncode}). {last_line}")
    result = pickle.loads(done.stdout)
    if isinstance(result, SetupError):
        raise result
    return result


def _answer() -> None:
    """The child's side."""
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # What a model prints must not mix with the answer.
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*arguments)
        except SetupError as error:
            result = error
        pickle.dump(result, answers)
    os._exit(0)  # Frameworks take up to a second to wind down.
