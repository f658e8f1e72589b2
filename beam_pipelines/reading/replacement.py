"""Noticing that an update or overwrite has replaced a dataset that is open.

A job removes the manifest, waits for `lease_seconds`, and only then touches a shard. So whatever was read
within that time of seeing the manifest is of the old dataset, and a reader need not look more often.
"""

from __future__ import annotations

import contextlib
import math
import time
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import MANIFEST, Manifest, read_manifest


def lease_seconds(root: str) -> float:
    return 0.01 if storage.is_local(root) else 1.0


class Watch:
    """A check that the dataset in `root` is still the one that `manifest` describes."""

    def __init__(self, root: str, manifest: Manifest) -> None:
        self._root, self._splits, self._lease = root, manifest.splits, lease_seconds(root)
        self._state: storage.Stat | None = None
        self._until = -math.inf

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_until": -math.inf}  # Another machine has another clock.

    def check(self) -> None:
        """Raises UsageError unless all that was read before this call is of the dataset that was opened."""
        if (now := time.monotonic()) < self._until:
            return
        if (state := self._look()) is None or (state != self._state and not self._has_same_records()):
            raise UsageError(
                f"The dataset in {self._root} was replaced or removed after it was opened. Open it again."
            )
        self._state, self._until = state, now + self._lease

    def _look(self) -> storage.Stat | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return storage.stat(storage.join(self._root, MANIFEST))
        return None

    def _has_same_records(self) -> bool:
        """A copy of the dataset, or an update that found nothing to do, has the same checksums."""
        with contextlib.suppress(UsageError):
            return read_manifest(self._root).splits == self._splits
        return False
