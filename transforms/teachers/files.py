"""A model's files on this machine: found, fetched if they are remote, recognised and hashed."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from transforms.errors import SetupError
from transforms.teachers.failures import explained
from transforms.teachers.hub import CONFIG, HUB_KINDS, from_hub, model_files
from transforms.teachers.modules import Module, module_source
from transforms.teachers.onnx_graph import weight_files
from transforms.teachers.teacher import KINDS, Teacher

Fetch = Callable[..., str]

_ONNX_WEIGHTS = (".data", "_data")
"""ONNX keeps large weights beside the graph, under its name with one of these endings."""

_FORMS = (
    "an ONNX, Keras, TorchScript or .pt2 file, a SavedModel folder, "
    "PREFIX,EPOCH, timm/NAME, a Hugging Face OWNER/NAME or MODULE:FUNCTION"
)
_CHECKPOINT = re.compile(r"(.+),(\d+)")
_FUNCTION = re.compile(r"(.+\.py|[\w.]+):([^\W\d][\w.]*)")
_TIMM = re.compile(r"timm[:/]([\w.-]+(?:/[\w.-]+)?)(?:@(\w+))?")
_HUB = re.compile(r"(transformers:)?(\w[\w.-]*/[\w.-]+)(?:@(\w+))?")
_QUOTED_WEIGHTS = re.compile(
    rb"""["']([^"'\n]+\.(?:onnx|h5|hdf5|keras|pt[h2]?|ckpt|safetensors|bin|np[yz]|pkl|tar))["']"""
)
_FILE_SUFFIXES = (
    ".onnx",
    ".h5",
    ".hdf5",
    ".keras",
    ".pt",
    ".pth",
    ".pt2",
    ".ckpt",
    ".pb",
    ".safetensors",
    ".py",
)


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
    imports: Module | None = None

    def checked_sha256(self, expected: str | None) -> str:
        """That of the one file, or of the joined hashes of several. Raises SetupError if not `expected`."""
        hashes = [_sha256(file) for path in self.paths for file in _files_in(path)]
        found = hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
        if expected not in (None, found):
            raise SetupError(f"The teacher {self.name} has changed: its SHA-256 is now {found}.")
        return found


def with_named_weights(files: ModelFiles) -> ModelFiles:
    """With the weights that a function's file names in quotes, beside itself or in the working folder."""
    if files.kind != "function":
        return files
    source = files.paths[0]
    names = sorted(set(map(os.fsdecode, _QUOTED_WEIGHTS.findall(source.read_bytes()))))
    places = (
        Path(folder, os.path.expanduser(name)).absolute() for name in names for folder in (source.parent, "")
    )
    return dataclasses.replace(files, paths=(*files.paths, *filter(os.path.isfile, dict.fromkeys(places))))


def locate(teacher: Teacher) -> ModelFiles:
    """The teacher's kind and files; an object has none. Raises SetupError if its framework is missing."""
    model = teacher.model
    if isinstance(model, str):
        files = find_model(model, teacher.kind, teacher.fetch)
    else:
        kind = "handler" if hasattr(model, "run_inference") else "function"
        files = ModelFiles(kind, "", getattr(model, "__name__", type(model).__name__), ())
    require(*KINDS[files.kind][1:])
    if teacher.imports:
        module = _module(teacher.imports, teacher.fetch)
        return dataclasses.replace(
            files, paths=(*files.paths, module.source) if files.paths else (), imports=module
        )
    return files


def require(modules: tuple[str, ...], packages: str) -> None:
    """Raises SetupError unless all of `modules` are installed. Imports none of them."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            where = ", in an environment without TensorFlow" if module == "mxnet" else ""
            raise SetupError(f"This teacher needs {module}. Run{where}: pip install {packages}")


def find_model(reference: str, kind: str | None = None, fetch: Fetch | None = None) -> ModelFiles:
    """Imports no framework. Raises SetupError."""
    reference = os.path.expanduser(reference.removeprefix("file://"))
    if not os.path.exists(reference):
        if found := _TIMM.fullmatch(reference):
            return _on_hub("timm", found[1], found[2])
        # A mistyped path is not looked for on the Hub.
        is_path = reference.endswith(_FILE_SUFFIXES) or os.path.isdir(os.path.dirname(reference))
        if (found := _HUB.fullmatch(reference)) and (found[1] or not is_path):
            return _on_hub("transformers", found[2], found[3])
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
    paths_of_kind = _folder_files(kind, path) if kind in HUB_KINDS else (path, *_external_weights(path))
    return ModelFiles(kind, reference, path.name, paths_of_kind)


def _absolute(path: str) -> str:
    return path.rstrip("/") if "://" in path else os.path.abspath(path)


def _local(path: str, fetch: Fetch | None = None) -> Path:
    local = _from_store(path, fetch) if "://" in path else Path(path)
    if not local.exists():
        raise SetupError(f"The teacher {path} does not exist. Give {_FORMS}.")
    return local


def _recognise(path: Path, reference: str) -> str:
    if (path / "saved_model.pb").exists():
        return "savedmodel"
    if (path / CONFIG).exists():
        return "transformers" if b'"model_type"' in (path / CONFIG).read_bytes() else "timm"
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
    reference, source = _module(module, fetch)
    name = f"{os.path.basename(module).removesuffix('.py')}:{function}"
    return ModelFiles("function", f"{reference}:{function}", name, (source,))


def _module(module: str, fetch: Fetch | None) -> Module:
    """A module in the working folder becomes a path, because workers do not look there."""
    if module.endswith(".py"):
        return Module(_absolute(module), _local(_absolute(module), fetch))
    if source := module_source(module, sys.path):
        return Module(module, source)
    if source := module_source(module, [os.getcwd()]):
        return Module(str(source), source)
    raise SetupError(f"The teacher's module {module} is neither installed nor in this folder.")


def _on_hub(kind: str, name: str, revision: str | None) -> ModelFiles:
    require(*KINDS[kind][1:])
    repository, registered, folder = from_hub(kind, name, revision)
    # As with a function, what follows the colon tells apart the models that share these files.
    name = f"{repository}:{registered}" if registered else repository
    return ModelFiles(
        kind, f"{kind}:{registered or repository}@{folder.name}", name, _folder_files(kind, folder)
    )


def _folder_files(kind: str, folder: Path) -> tuple[Path, ...]:
    return tuple(_local(str(path)) for path in model_files(kind, folder))


def _external_weights(path: Path) -> list[Path]:
    usual = [Path(f"{path}{end}") for end in _ONNX_WEIGHTS]
    named = weight_files(path) if path.suffix == ".onnx" and path.is_file() else []
    return [beside for beside in dict.fromkeys([*usual, *named]) if beside.is_file()]


def _files_in(path: Path) -> Iterator[Path]:
    yield from sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _from_store(url: str, fetch: Fetch | None) -> Path:
    """The local copy of a file or folder behind a URL. It does not exist if the original does not."""
    if fetch is None:
        raise SetupError(
            f"The teacher {url} is a URL. Use the teacher of an open job, or give Teacher a fetch."
        )
    suffixes = _ONNX_WEIGHTS if url.endswith(".onnx") else ()
    with explained(f"The teacher {url} cannot be fetched"):
        return Path(fetch(url, beside=[url + suffix for suffix in suffixes]))
