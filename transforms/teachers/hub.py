"""Models on the Hugging Face Hub."""

from __future__ import annotations

import contextlib
import functools
import json
from pathlib import Path

from transforms.errors import SetupError
from transforms.teachers.child_process import call_in_child
from transforms.teachers.failures import explained

CONFIG, WEIGHTS = "config.json", "model.safetensors"
HUB_KINDS = ("timm", "transformers")
# From version 5, transformers saves the image processor of a model such as CLIP inside the second.
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS_INDEX = f"{WEIGHTS}.index.json"


def model_files(kind: str, folder: Path) -> list[Path]:
    """Large weights come in parts, which an index lists."""
    processors = [name for name in _PROCESSORS if _has_image_processor(folder / name)] or _PROCESSORS[:1]
    paths = [folder / name for name in (CONFIG, *(processors if kind == "transformers" else ()), WEIGHTS)]
    if (index := folder / _WEIGHTS_INDEX).exists() and not paths[-1].exists():
        parts = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        return [*paths[:-1], index, *(folder / part for part in parts)]
    return paths


def _has_image_processor(path: Path) -> bool:
    return path.exists() and (
        path.name == _PROCESSORS[0] or "image_processor" in json.loads(path.read_bytes())
    )


def from_hub(kind: str, name: str, revision: str | None) -> tuple[str, str, Path]:
    """A model's repository, its name in timm if that is not the repository's, and its folder in the cache.

    The folder is named for the commit.
    """
    repository, registered = (name, "") if "/" in name else _registered(name)
    # A download leaves threads behind, and a process with threads cannot fork its workers. Those come with
    # a commit, which the cache answers for without the network.
    if revision:
        return repository, registered, _download(kind, repository, revision)
    return repository, registered, call_in_child(_download, kind, repository, None)


@functools.cache
def _registered(name: str) -> tuple[str, str]:
    return call_in_child(_look_up, name)  # Importing timm also starts threads.


def _look_up(name: str) -> tuple[str, str]:
    """Some of timm's weights are in another owner's repository, or in that of a slightly different model."""
    import timm

    config = None
    with contextlib.suppress(RuntimeError):  # The Hub may have tags that this timm does not know.
        config = timm.models.get_pretrained_cfg(name)
    if config and config.has_weights:
        name = f"{config.architecture}.{config.tag}" if config.tag else name
    elif "." not in name:
        raise SetupError(f"timm has no pretrained model {name}. timm.list_pretrained() gives the names.")
    repository = (config and config.hf_hub_id) or f"timm/{name}"
    return repository, "" if repository == f"timm/{name}" else name


def _download(kind: str, repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with explained(f"The teacher {repository} cannot be fetched", "Check the name, or give a local folder."):
        folder = Path(hf_hub_download(repository, CONFIG, revision=revision)).parent
        try:
            hf_hub_download(repository, WEIGHTS, revision=folder.name)
        except EntryNotFoundError:
            hf_hub_download(repository, _WEIGHTS_INDEX, revision=folder.name)
        for name in _PROCESSORS if kind == "transformers" else ():
            with contextlib.suppress(EntryNotFoundError):
                hf_hub_download(repository, name, revision=folder.name)
        for path in model_files(kind, folder):
            hf_hub_download(repository, path.name, revision=folder.name)
        return folder
