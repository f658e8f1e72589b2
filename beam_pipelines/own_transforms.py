"""Many vision projects have a `transforms.py`, which hides our package when a job starts in their folder."""

from __future__ import annotations

import builtins
import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from beam_pipelines.errors import UsageError

_FOLDER = str(Path(__file__).parent.parent)
_PRIVATE = "beam_pipelines_transforms"


def import_own_transforms() -> None:
    """Makes `transforms` mean the package installed beside this one, whatever else is on the path."""
    spec = importlib.machinery.PathFinder.find_spec("transforms", [_FOLDER])
    assert spec is not None and spec.origin is not None and spec.loader is not None
    loaded = sys.modules.get("transforms")
    if loaded is None:
        sys.modules["transforms"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    elif Path(getattr(loaded, "__file__", None) or "").resolve() != Path(spec.origin).resolve():
        raise UsageError(
            f"{loaded!r} is imported, and hides the `transforms` package that a conversion needs. "
            "Rename it, or convert in a process that does not import it."
        )


@functools.cache
def private_transforms(module: str) -> Any:
    """A module of our `transforms`, from a copy of the package that is loaded under another name.

    Loaders run inside the user's program, where `transforms` must go on meaning the user's own file.
    """
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    return importlib.import_module(f"{_PRIVATE}.{module}")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != _PRIVATE:
            return None
        found = importlib.machinery.PathFinder.find_spec(
            name.replace(_PRIVATE, "transforms"), path or [_FOLDER]
        )
        if found is None or found.origin is None:
            return None
        return importlib.util.spec_from_file_location(name, found.origin, loader=_Loader(name, found.origin))


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # Its own import statements, those inside functions too, then find the copy.
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_privately}
        super().exec_module(module)


def _import_privately(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
    if name.partition(".")[0] == "transforms":
        name = name.replace("transforms", _PRIVATE, 1)
    return __import__(name, *arguments, **keywords)
