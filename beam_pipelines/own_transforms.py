"""Many vision projects have a `transforms.py`, which hides our package when a job starts in their folder."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

from beam_pipelines.errors import UsageError


def import_own_transforms() -> None:
    """Makes `transforms` mean the package installed beside this one, whatever else is on the path."""
    spec = importlib.machinery.PathFinder.find_spec("transforms", [str(Path(__file__).parent.parent)])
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
