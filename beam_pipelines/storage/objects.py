"""Files and folders on an object store, which has only objects with slashes in their names.

We use the vendors' plain clients, which start no thread or event loop, so the local runner can still fork.
"""

from __future__ import annotations

import abc
import contextlib
import errno
import functools
import io
from collections.abc import Callable, Iterator
from typing import IO, TypeVar, cast

from beam_pipelines.storage.base import Store
from beam_pipelines.storage.concurrency import for_each
from beam_pipelines.storage.failures import PassingError, StoreError, StoreSetupError, not_found, persist
from beam_pipelines.storage.paths import Stat, basename, bucket_of, join
from beam_pipelines.storage.streams import Reader, Upload, Writer

T = TypeVar("T")

Page = tuple[list[Stat], str | None]
"""Objects and common prefixes under their whole keys, and the token of the next page."""

PAGE_SIZE = 1000
_HADOOP_MARKER = "_$folder$"


class ObjectStore(Store):
    """A subclass gives single requests, which raise its client's own errors, and `translate`."""

    @abc.abstractmethod
    def translate(self, url: str, error: Exception) -> OSError | None:
        """What an error of the client means. None for one that is not the store's doing."""

    @abc.abstractmethod
    def head(self, url: str) -> Stat: ...

    @abc.abstractmethod
    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> Page: ...

    @abc.abstractmethod
    def get(self, url: str, span: range | None) -> bytes: ...

    @abc.abstractmethod
    def put(self, url: str, data: bytes) -> None: ...

    @abc.abstractmethod
    def delete(self, url: str) -> None: ...

    @abc.abstractmethod
    def begin_upload(self, url: str) -> Upload:
        """Takes several requests, and so sees to its own retries, as `copy` does."""

    @abc.abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    def ask(self, url: str, request: Callable[[], T]) -> T:
        """Makes a request, again after a passing error. Every failure is an OSError with an errno."""

        def attempt() -> T:
            with self.translating(url):
                return request()

        return persist(url, attempt)

    @contextlib.contextmanager
    def translating(self, url: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            if meaning := self.translate(url, error):
                raise meaning from None
            raise

    def stat(self, url: str) -> Stat:
        found = None
        if split(url)[1]:
            with contextlib.suppress(FileNotFoundError):
                found = self.ask(url, lambda: self.head(url))
        if not (found and found.size) and self.is_dir(url):  # An empty object may mark a folder.
            return Stat(basename(url), True, 0, "")
        if found is None:
            raise not_found(url)
        return found

    def is_dir(self, url: str) -> bool:
        return any(True for _ in self._list(url, "", 1)) or not split(url)[1]

    def iter_dir(self, url: str) -> Iterator[Stat]:
        skipped = len(split(join(url, ""))[1])
        folders, empty = set(), []
        for found in self._list(url, "/", PAGE_SIZE):
            name = found.name[skipped:].rstrip("/")
            if not name:
                if found.name[skipped:]:  # No path of ours can name what lies there.
                    problem = f"Objects in {join(url, '/')} have two slashes in a row. Rename them."
                    raise StoreSetupError(errno.EINVAL, problem)
                continue
            if found.name.endswith("/") or name.endswith(_HADOOP_MARKER):
                if (name := name.removesuffix(_HADOOP_MARKER)) and name not in folders:
                    folders.add(name)
                    yield Stat(name, True, 0, "")
            elif found.size:
                yield found._replace(name=name)
            else:
                empty.append(found._replace(name=name))  # It may mark a folder that a later page has.
        yield from (found for found in empty if found.name not in folders)

    def open_read(self, url: str) -> IO[bytes]:
        size = self.ask(url, lambda: self.head(url)).size
        return io.BufferedReader(Reader(url, size, functools.partial(self.read_range, url)), 64 << 10)

    def read(self, url: str) -> bytes:
        return self.ask(url, lambda: self.get(url, None))

    def read_range(self, url: str, offset: int, size: int) -> bytes:
        def request() -> bytes:
            data = self.get(url, range(offset, offset + size))
            # Only the object's size tells its end from a body that was cut short.
            if len(data) != size and len(data) != min(size, max(self.head(url).size - offset, 0)):
                raise PassingError(f"the answer has {len(data)} bytes, not {size}")
            return data

        try:
            return self.ask(url, request)
        except StoreError as error:
            if error.errno != errno.ERANGE:
                raise
            return b""

    @contextlib.contextmanager
    def publish(self, url: str, size: int) -> Iterator[IO[bytes]]:
        writer = Writer(
            lambda data: self.ask(url, lambda: self.put(url, data)), lambda: self.begin_upload(url), size
        )
        try:
            yield cast(IO[bytes], writer)
            writer.commit()
        except BaseException:
            with contextlib.suppress(OSError):
                writer.discard()
            raise

    def move(self, source: str, target: str) -> None:
        self.copy(source, target)
        self.remove(source)

    def remove(self, url: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.ask(url, lambda: self.delete(url))

    def remove_tree(self, url: str) -> None:
        bucket = bucket_of(url)
        for_each(self.remove, [f"{bucket}/{found.name}" for found in self._list(url, "", PAGE_SIZE)], at=url)

    def _list(self, folder: str, delimiter: str, size: int) -> Iterator[Stat]:
        """A page may be short, or even empty, without being the last."""
        prefix, token = join(folder, ""), None
        while True:
            found, token = self.ask(prefix, functools.partial(self.page, prefix, delimiter, size, token))
            yield from found
            if not token:
                return


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key
