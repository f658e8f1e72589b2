"""Any other scheme that fsspec knows, with whatever guarantees its file system gives."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator
from typing import IO, Any

import fsspec

from beam_pipelines.storage.base import Store
from beam_pipelines.storage.failures import StoreSetupError
from beam_pipelines.storage.paths import Stat, basename


class FsspecStore(Store):
    def __init__(self, scheme: str) -> None:
        try:
            # Other processes write to the folders that we list.
            self._files = fsspec.filesystem(scheme, use_listings_cache=False)
        except (ImportError, TypeError, ValueError) as error:
            problem = f"{scheme}:// paths cannot be opened ({error}). Use a local path, gs:// or s3://."
            raise StoreSetupError(errno.ENOSYS, problem) from None

    def stat(self, url: str) -> Stat:
        return _stat(self._files.info(url))

    def is_dir(self, url: str) -> bool:
        return bool(self._files.isdir(url))

    def iter_dir(self, url: str) -> Iterator[Stat]:
        with contextlib.suppress(FileNotFoundError):
            yield from map(_stat, self._files.ls(url, detail=True))

    def open_read(self, url: str) -> IO[bytes]:
        return self._files.open(url, "rb")

    def read(self, url: str) -> bytes:
        return self._files.cat_file(url)

    def read_range(self, url: str, offset: int, size: int) -> bytes:
        return self._files.cat_file(url, offset, offset + size)

    @contextlib.contextmanager
    def publish(self, url: str, size: int) -> Iterator[IO[bytes]]:
        file = self._files.open(url, "wb", autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            file.discard()
            raise
        file.commit()

    def move(self, source: str, target: str) -> None:
        self._files.mv(source, target)

    def remove(self, url: str) -> None:
        self._files.rm_file(url)

    def remove_tree(self, url: str) -> None:
        self._files.rm(url, recursive=True)


def _stat(info: dict[str, Any]) -> Stat:
    stamp = next((info[name] for name in ("etag", "mtime", "created") if name in info), "")
    return Stat(
        basename(info["name"].rstrip("/")), info["type"] == "directory", info["size"] or 0, str(stamp)
    )
