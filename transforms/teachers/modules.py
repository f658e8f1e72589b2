"""The user's own modules, which a teacher is or needs."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Module(NamedTuple):
    reference: str
    """The name of an installed module, or else the path or URL of its file."""
    source: Path


def module_source(module: str, folders: list[str]) -> Path | None:
    """As `importlib.util.find_spec`, but without importing parents, which may import a framework."""
    first, *rest = module.split(".")
    spec = importlib.machinery.PathFinder.find_spec(first, folders)
    if spec is None and folders is sys.path:  # Editable installs have finders of their own.
        spec = next(filter(None, (finder.find_spec(first, None) for finder in sys.meta_path)), None)
    for part in rest:
        inside = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(part, inside)
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def imported(module: Module) -> ModuleType:
    is_file = module.reference.endswith(".py")
    return _run_file(module.source) if is_file else importlib.import_module(module.reference)


def _run_file(path: Path) -> ModuleType:
    """Imports a file as part of its package, if it has one, and lets it import its neighbours."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    sys.path += [folder for folder in (str(root), os.getcwd()) if folder not in sys.path]
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module
