"""Models that are not on this machine."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from transforms.errors import SetupError
from transforms.teachers.child_process import call_apart
from transforms.teachers.failures import explained

Fetch = Callable[..., str]

TIMM_FILES = ("config.json", "model.safetensors")
ONNX_WEIGHTS = (".data", "_data")
"""ONNX keeps large weights beside the graph, under its name with one of these endings."""


def from_store(url: str, fetch: Fetch | None) -> Path:
    """The local copy of a file or folder behind a URL. It does not exist if the original does not."""
    if fetch is None:
        raise SetupError(
            f"The teacher {url} is a URL. Use the teacher of an open job, or give Teacher a fetch."
        )
    suffixes = ONNX_WEIGHTS if url.endswith(".onnx") else ()
    with explained(f"The teacher {url} cannot be fetched"):
        return Path(fetch(url, beside=[url + suffix for suffix in suffixes]))


def from_hub(name: str, revision: str | None) -> tuple[str, Path]:
    """A timm model's repository, and its folder in the Hugging Face cache, which is named for the commit."""
    # Only timm knows which weights a name without a tag means, and importing it takes seconds.
    repository = name if "/" in name else f"timm/{name}" if "." in name else call_apart(_repository, name)
    # A download leaves threads behind, and a process with threads cannot fork its workers. Those come with
    # a commit, which the cache answers for without the network.
    folder = _download(repository, revision) if revision else call_apart(_download, repository, None)
    return repository, folder


def _repository(name: str) -> str:
    import timm

    if not timm.is_model(name) or not (repository := timm.get_pretrained_cfg_value(name, "hf_hub_id")):
        raise SetupError(f"timm has no pretrained model {name}. timm.list_pretrained() gives the names.")
    return repository


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    with explained(f"The teacher {repository} cannot be fetched", "Check the name, or give a local folder."):
        config = Path(hf_hub_download(repository, TIMM_FILES[0], revision=revision))
        return Path(hf_hub_download(repository, TIMM_FILES[1], revision=config.parent.name)).parent
