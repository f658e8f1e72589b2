"""Reading a finished dataset."""

from __future__ import annotations

import bisect
import functools
import importlib.util
import itertools
import operator
import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.layouts import find_layout
from beam_pipelines.loaders.columns import Columns, scan_columns
from beam_pipelines.loaders.settings import LoaderSettings
from beam_pipelines.manifest import Manifest, read_manifest
from beam_pipelines.record import Record

if TYPE_CHECKING:
    import tensorflow as tf

    from beam_pipelines.loaders.normalizing import Statistics
    from beam_pipelines.loaders.torch_loader import TorchBatches

# A stream reads past at most this many unwanted records where it could seek instead.
_LONGEST_GAP = 64


class Dataset:
    """The records of a split, in stored order. It holds no file open, so it can be forked and pickled.

    Names with an underscore are shared with `loaders`, and are not for users.
    """

    def __init__(self, path: str, manifest: Manifest, *splits: str) -> None:
        self.path = path
        self.manifest = manifest
        self.splits = splits
        """One, unless this is several folds together."""
        self.split = "+".join(splits)
        shards = [shard for split in splits for shard in manifest.splits[split].shards]
        layout = find_layout(manifest.layout)
        self._readers = [layout.reader(path, manifest, shard) for shard in shards]
        self._starts = [0, *itertools.accumulate(shard.records for shard in shards)]

    @property
    def classes(self) -> list[str]:
        """Class names, in id order."""
        return self.manifest.classes

    @property
    def files(self) -> list[str]:
        """The paths of the split's shards, for other readers."""
        return [storage.join(self.path, reader.shard.file) for reader in self._readers]

    def tf_dataset(self, **settings: Any) -> tf.data.Dataset:
        """Batches for TensorFlow. The keywords are in docs/training.md; each pass is the next epoch."""
        checked = LoaderSettings.from_keywords(settings)
        _require("tensorflow")
        from beam_pipelines.loaders.loader import Loader
        from beam_pipelines.loaders.tf_loader import tf_batches

        return tf_batches(Loader(self, checked))

    def torch_dataset(self, **settings: Any) -> TorchBatches:
        """Batches for PyTorch, with the keywords of `tf_dataset`. Images have their channels first."""
        checked = LoaderSettings.from_keywords(settings)
        _require("torch")
        from beam_pipelines.loaders.loader import Loader
        from beam_pipelines.loaders.torch_loader import TorchBatches

        return TorchBatches(Loader(self, checked))

    def statistics(
        self,
        samples: int | None = LoaderSettings.statistics_samples,
        *,
        channels: int | None = None,
        fold: int | None = None,
        folds: int | None = None,
    ) -> Statistics:
        """Channel mean and deviation of this split less `fold`, from `samples` records or, with None, all."""
        from beam_pipelines.loaders.folds import select
        from beam_pipelines.loaders.loader import usual_channels
        from beam_pipelines.loaders.normalizing import measure

        settings = LoaderSettings(statistics_samples=samples, channels=channels, fold=fold, folds=folds)
        return measure(select(self, settings), channels or usual_channels(self), samples)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Record:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} among {len(self)}.")
        index %= len(self)
        shard = bisect.bisect_right(self._starts, index) - 1
        return self._readers[shard][index - self._starts[shard]]

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._readers)

    def __repr__(self) -> str:
        return f"<Dataset {self.path!r}, split {self.split!r}, {len(self):,} records>"

    @functools.cached_property
    def _columns(self) -> Columns:
        return scan_columns(self)

    def _fetch(self, indices: Iterable[int]) -> Iterator[Record]:
        """The records at scattered indices. Where shards cannot seek, each step back costs a new pass."""
        if all(reader.seekable for reader in self._readers):
            return storage.concurrently(self.__getitem__, indices, at=self.path)
        return self._stream(indices)

    def _stream(self, indices: Iterable[int]) -> Iterator[Record]:
        """The records at indices that mostly follow each other, read with one shard open at a time."""
        following = end = reach = 0
        for index in indices:
            if not following <= index < min(end, following + reach):
                shard = bisect.bisect_right(self._starts, index) - 1
                reader, start, end = self._readers[shard], *self._starts[shard : shard + 2]
                stretch, following = reader.read(index - start, end - start), index
                reach = _LONGEST_GAP if reader.seekable else end
            found = next(itertools.islice(stretch, index - following, None))
            if isinstance(found, DamageError):
                raise found
            following = index + 1
            yield found.record


def open_dataset(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """Opens a split of the dataset in the folder `path`: by default the only one, `train`, or all folds."""
    root = storage.absolute(path)
    manifest = read_manifest(root)
    if split is None and "train" not in manifest.splits and (folds := fold_splits(manifest)):
        return Dataset(root, manifest, *folds.values())
    if split is None:
        split = next(iter(manifest.splits)) if len(manifest.splits) == 1 else "train"
    if split not in manifest.splits:
        raise UsageError(f"{root} has no split {split!r}. Name one of: {', '.join(manifest.splits)}.")
    return Dataset(root, manifest, split)


def fold_splits(manifest: Manifest) -> dict[int, str]:
    """The names of the splits that are folds, by number."""
    return dict(sorted((int(name[4:]), name) for name in manifest.splits if re.fullmatch(r"fold\d+", name)))


def _require(framework: str) -> None:
    if importlib.util.find_spec(framework) is None:
        raise UsageError(f"This loader needs {framework}: pip install 'beam-pipelines[{framework}]'")
