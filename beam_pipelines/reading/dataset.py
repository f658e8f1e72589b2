"""Reading a finished dataset."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import operator
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Manifest, read_manifest
from beam_pipelines.format.record import Record
from beam_pipelines.layouts.sequence import ShardSequence
from beam_pipelines.reading.loaders.columns import Columns, scan_columns
from beam_pipelines.reading.loaders.settings import LoaderSettings

if TYPE_CHECKING:
    import tensorflow as tf

    from beam_pipelines.reading.loaders.normalizing import Statistics
    from beam_pipelines.reading.loaders.torch_loader import TorchBatches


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
        self._shards = ShardSequence(path, manifest, splits)

    @property
    def classes(self) -> list[str]:
        """Class names, in id order."""
        return self.manifest.classes

    @property
    def files(self) -> list[str]:
        """The paths of the split's shards, for other readers."""
        return [storage.join(self.path, reader.shard.file) for reader in self._shards.readers]

    def tf_dataset(self, **settings: Any) -> tf.data.Dataset:
        """Batches for TensorFlow. The keywords are in docs/training.md; each pass is the next epoch."""
        checked = LoaderSettings.from_keywords(settings)
        _require("tensorflow")
        from beam_pipelines.reading.loaders.loader import Loader
        from beam_pipelines.reading.loaders.tf_loader import tf_batches

        return tf_batches(Loader(self, checked))

    def torch_dataset(self, **settings: Any) -> TorchBatches:
        """Batches for PyTorch, with the keywords of `tf_dataset`. Images have their channels first."""
        checked = LoaderSettings.from_keywords(settings)
        _require("torch")
        from beam_pipelines.reading.loaders.loader import Loader
        from beam_pipelines.reading.loaders.torch_loader import TorchBatches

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
        from beam_pipelines.reading.loaders.folds import select
        from beam_pipelines.reading.loaders.loader import usual_channels
        from beam_pipelines.reading.loaders.normalizing import measure

        settings = LoaderSettings(statistics_samples=samples, channels=channels, fold=fold, folds=folds)
        return measure(select(self, settings), channels or usual_channels(self), samples)

    def __len__(self) -> int:
        return self._shards.starts[-1]

    def __getitem__(self, index: int) -> Record:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} among {len(self)}.")
        return self._shards.record(index % len(self))

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._shards.readers)

    def __repr__(self) -> str:
        return f"<Dataset {self.path!r}, split {self.split!r}, {len(self):,} records>"

    @functools.cached_property
    def _columns(self) -> Columns:
        return scan_columns(self)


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
