"""A model's files on this machine: found, fetched if they are remote, recognised and hashed."""

from __future__ import annotations

import hashlib
import importlib.machinery
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from transforms.errors import SetupError
from transforms.teachers.kinds import KINDS, require
from transforms.teachers.remote import ONNX_WEIGHTS, TIMM_FILES, Fetch, from_hub, from_store

_FORMS = (
    "an ONNX, Keras, TorchScript or .pt2 file, a SavedModel folder, "
    "PREFIX,EPOCH, timm/NAME or MODULE:FUNCTION"
)
_CHECKPOINT = re.compile(r"(.+),(\d+)")
_FUNCTION = re.compile(r"(.+\.py|[\w.]+):([^\W\d][\w.]*)")
_TIMM = re.compile(r"timm[:/]([\w.-]+(?:/[\w.-]+)?)(?:@(\w+))?")


@dataclass(frozen=True)
class ModelFiles:
    """Where a model is."""

    kind: str
    reference: str
    """Names the model in every process, whatever its working folder."""
    name: str
    """For people, and free of folders."""
    paths: tuple[Path, ...]
    """Local files or folders, the main one first."""

    def checked_sha256(self, expected: str | None) -> str:
        """That of the one file, or of the joined hashes of several. Raises SetupError if not `expected`."""
        hashes = [_sha256(file) for path in self.paths for file in _files_in(path)]
        found = hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
        if expected not in (None, found):
            raise SetupError(f"The teacher {self.name} has changed: its SHA-256 is now {found}.")
        return found


def find_model(reference: str, kind: str | None = None, fetch: Fetch | None = None) -> ModelFiles:
    """Imports no framework. Raises SetupError."""
    reference = os.path.expanduser(reference.removeprefix("file://"))
    if not os.path.exists(reference):
        if found := _TIMM.fullmatch(reference):
            require(*KINDS["timm"][1:])
            repository, folder = from_hub(found[1], found[2])
            return ModelFiles("timm", f"timm:{repository}@{folder.name}", repository, _timm_paths(folder))
        if found := _FUNCTION.fullmatch(reference):
            return _function(found[1], found[2], fetch)
        if found := _CHECKPOINT.fullmatch(reference):
            prefix, epoch = _absolute(found[1]), int(found[2])
            paths = _local(f"{prefix}-symbol.json", fetch), _local(f"{prefix}-{epoch:04d}.params", fetch)
            return ModelFiles("mxnet", f"{prefix},{epoch}", f"{os.path.basename(prefix)},{epoch}", paths)
    reference = _absolute(reference)
    path = _local(reference, fetch)
    if path.name in ("saved_model.pb", "model.safetensors") and "://" not in reference:
        return find_model(str(path.parent), kind)
    kind = kind or _recognise(path, reference)
    paths_of_kind = _timm_paths(path) if kind == "timm" else (path, *_external_weights(path))
    return ModelFiles(kind, reference, path.name, paths_of_kind)


def _absolute(path: str) -> str:
    return path.rstrip("/") if "://" in path else os.path.abspath(path)


def _local(path: str, fetch: Fetch | None = None) -> Path:
    local = from_store(path, fetch) if "://" in path else Path(path)
    if not local.exists():
        raise SetupError(f"The teacher {path} does not exist. Give {_FORMS}.")
    return local


def _recognise(path: Path, reference: str) -> str:
    if (path / "saved_model.pb").exists():
        return "savedmodel"
    if all((path / name).exists() for name in TIMM_FILES):
        return "timm"
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {os.path.basename(name) for name in archive.namelist()}
        if "model.weights.h5" in names:
            return "keras"
        if names & {"archive_format", "serialized_exported_program.json"}:
            return "exported"
        if "constants.pkl" in names:
            return "torchscript"
    if path.suffix in (".pt", ".pth", ".pt2", ".ckpt"):
        raise SetupError(
            f"{reference} is damaged, or a checkpoint that needs the model's code. Save the model with "
            "torch.export.save, or load it in a function and give MODULE:FUNCTION."
        )
    if path.suffix in (".h5", ".hdf5", ".keras", ".onnx"):
        return "onnx" if path.suffix == ".onnx" else "keras"
    raise SetupError(f"{reference} is not a model of a known kind. Give {_FORMS}; or name --teacher_kind.")


def _function(module: str, function: str, fetch: Fetch | None) -> ModelFiles:
    """A module in the working folder becomes a path, because workers do not look there."""
    name = f"{os.path.basename(module).removesuffix('.py')}:{function}"
    if module.endswith(".py"):
        return ModelFiles(
            "function", f"{_absolute(module)}:{function}", name, (_local(_absolute(module), fetch),)
        )
    if source := _module_source(module, sys.path):
        return ModelFiles("function", name, name, (source,))
    if source := _module_source(module, [os.getcwd()]):
        return ModelFiles("function", f"{source}:{function}", name, (source,))
    raise SetupError(f"The teacher's module {module} is neither installed nor in this folder.")


def _module_source(module: str, folders: list[str]) -> Path | None:
    """As `importlib.util.find_spec`, but without importing parents, which may import a framework."""
    first, *rest = module.split(".")
    spec = importlib.machinery.PathFinder.find_spec(first, folders)
    if spec is None and folders is sys.path:  # Editable installs have finders of their own.
        spec = next(filter(None, (finder.find_spec(first, None) for finder in sys.meta_path)), None)
    for part in rest:
        inside = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(part, inside)
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def _timm_paths(folder: Path) -> tuple[Path, ...]:
    return tuple(_local(str(folder / name)) for name in TIMM_FILES)


def _external_weights(path: Path) -> list[Path]:
    return [beside for end in ONNX_WEIGHTS if (beside := Path(f"{path}{end}")).is_file()]


def _files_in(path: Path) -> Iterator[Path]:
    yield from sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
