"""Copying a model to this machine, once."""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from transforms.errors import SetupError
from transforms.teachers.apart import call_apart
from transforms.teachers.failures import explained

Fetch = Callable[..., str]

TIMM_FILES = ("config.json", "model.safetensors")


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "beam-pipelines", "teachers")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def from_store(url: str, fetch: Fetch | None = None) -> Path:
    """The local copy of a file or folder behind a URL. It does not exist if the original does not."""
    suffixes = (".data", "_data") if url.endswith(".onnx") else ()
    with explained(f"The teacher {url} cannot be fetched"):
        if fetch:
            return Path(fetch(url, beside=[url + suffix for suffix in suffixes]))
        import fsspec

        store, root = fsspec.core.url_to_fs(url, use_listings_cache=False)
        names = [root + suffix for suffix in ("", *suffixes)]
        files = sorted(file for name in names if store.exists(name) for file in store.find(name))
        state = repr([url, *((file, _stamp(store.info(file))) for file in files)])
        folder = cache_folder() / hashlib.sha256(state.encode()).hexdigest()[:32]
        base = os.path.dirname(root)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # One worker fetches while the others wait.
            for file in files:
                target = Path(os.path.normpath(folder / file.removeprefix(base).lstrip("/")))
                if folder in target.parents and not file.endswith("/") and not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    store.get_file(file, f"{folder}.partial")
                    os.replace(f"{folder}.partial", target)
    return folder / os.path.basename(root)


def from_hub(name: str, revision: str | None) -> tuple[str, Path]:
    """A timm model's repository, and its folder in the Hugging Face cache, which is named for the commit."""
    # Only timm knows which weights a name without a tag means, and importing it takes seconds.
    repository = name if "/" in name else f"timm/{name}" if "." in name else call_apart(_repository, name)
    # A download leaves threads behind, and a process with threads cannot fork its workers. Those come with
    # a commit, which the cache answers for without the network.
    return repository, _download(repository, revision) if revision else call_apart(
        _download, repository, None
    )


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


def _stamp(info: dict[str, object]) -> list[object]:
    return [info.get(name) for name in ("size", "generation", "ETag", "mtime", "created")]
