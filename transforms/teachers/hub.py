"""Models on the Hugging Face Hub."""

from __future__ import annotations

import json
from pathlib import Path

from transforms.errors import SetupError
from transforms.teachers.child_process import call_in_child
from transforms.teachers.failures import explained

CONFIG, WEIGHTS = "config.json", "model.safetensors"
FILES = {"timm": (CONFIG, WEIGHTS), "transformers": (CONFIG, "preprocessor_config.json", WEIGHTS)}
"""Those of each kind of model, in a folder or a repository."""
_WEIGHTS_INDEX = f"{WEIGHTS}.index.json"


def model_files(kind: str, folder: Path) -> list[Path]:
    """Large weights come in parts, which an index lists."""
    paths = [folder / name for name in FILES[kind]]
    if (index := folder / _WEIGHTS_INDEX).exists() and not paths[-1].exists():
        parts = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        return [*paths[:-1], index, *(folder / part for part in parts)]
    return paths


def from_hub(kind: str, name: str, revision: str | None) -> tuple[str, Path]:
    """A model's repository, and its folder in the Hugging Face cache, which is named for the commit."""
    # Only timm knows which weights a name without a tag means, and importing it takes seconds.
    repository = name if "/" in name else f"timm/{name}" if "." in name else call_in_child(_repository, name)
    # A download leaves threads behind, and a process with threads cannot fork its workers. Those come with
    # a commit, which the cache answers for without the network.
    if revision:
        return repository, _download(kind, repository, revision)
    return repository, call_in_child(_download, kind, repository, None)


def _repository(name: str) -> str:
    import timm

    if not timm.is_model(name) or not (repository := timm.get_pretrained_cfg_value(name, "hf_hub_id")):
        raise SetupError(f"timm has no pretrained model {name}. timm.list_pretrained() gives the names.")
    return repository


def _download(kind: str, repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with explained(f"The teacher {repository} cannot be fetched", "Check the name, or give a local folder."):
        folder = Path(hf_hub_download(repository, CONFIG, revision=revision)).parent
        try:
            hf_hub_download(repository, WEIGHTS, revision=folder.name)
        except EntryNotFoundError:
            hf_hub_download(repository, _WEIGHTS_INDEX, revision=folder.name)
        for path in model_files(kind, folder):
            hf_hub_download(repository, path.name, revision=folder.name)
        return folder
