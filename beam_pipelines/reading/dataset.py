"""Reading a finished dataset."""

from __future__ import annotations

import importlib.util
import operator
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Manifest, read_manifest
from beam_pipelines.format.record import Record
from beam_pipelines.reading.loaders.folds import select
from beam_pipelines.reading.loaders.loader import Loader, usual_channels, warn_of_lost_order
from beam_pipelines.reading.loaders.normalizing import Statistics, measure
from beam_pipelines.reading.loaders.settings import LoaderSettings
from beam_pipelines.reading.records import Records, training_splits

if TYPE_CHECKING:
    import tensorflow as tf

    from beam_pipelines.reading.loaders.torch_loader import TorchBatches


class Dataset:
    """The records of a split, in stored order. It holds no file open, so it can be forked and pickled."""

    def __init__(self, path: str, manifest: Manifest, *splits: str) -> None:
        self.path = path
        self.manifest = manifest
        self.splits = splits
        """One, unless this is several folds together."""
        self.split = "+".join(splits)
        self._records = Records(path, manifest, splits)

    @property
    def classes(self) -> list[str]:
        """Class names, in id order."""
        return self.manifest.classes

    @property
    def files(self) -> list[str]:
        """The paths of the split's shards, for other readers."""
        return self._records.files

    def tf_dataset(self, **settings: Any) -> tf.data.Dataset:
        """Batches for TensorFlow. The keywords are in docs/training.md; each pass is the next epoch."""
        checked = self._settings(settings, "tensorflow")
        from beam_pipelines.reading.loaders.tf_loader import tf_batches, tf_mapped

        return tf_batches(Loader(self._records, checked, tf_mapped))

    def torch_dataset(self, **settings: Any) -> TorchBatches:
        """Batches for PyTorch, with the keywords of `tf_dataset`. Images have their channels first."""
        checked = self._settings(settings, "torch")
        from beam_pipelines.reading.loaders.torch_loader import TorchBatches, torch_mapped

        return TorchBatches(Loader(self._records, checked, torch_mapped))

    def statistics(
        self,
        samples: int | None = LoaderSettings.statistics_samples,
        *,
        channels: int | None = None,
        fold: int | None = None,
        folds: int | None = None,
    ) -> Statistics:
        """Channel mean and deviation of this split less `fold`, from `samples` records or, with None, all."""
        settings = LoaderSettings(statistics_samples=samples, channels=channels, fold=fold, folds=folds)
        return measure(select(self._records, settings), channels or usual_channels(self._records), samples)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Record:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} among {len(self)}.")
        return self._records[index % len(self)]

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def __repr__(self) -> str:
        return repr(self._records)

    def _settings(self, keywords: dict[str, Any], framework: str) -> LoaderSettings:
        settings = LoaderSettings.from_keywords(keywords)
        if importlib.util.find_spec(framework) is None:
            raise UsageError(f"This loader needs {framework}: pip install 'beam-pipelines[{framework}]'")
        if "shuffle" not in keywords and not settings.sampler:
            warn_of_lost_order(self._records)
        return settings


def open_dataset(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """Opens a split of the dataset in the folder `path`: by default the only one, `train`, or all folds."""
    root = storage.absolute(path)
    manifest = read_manifest(root)
    splits = (training_splits(manifest) or ["train"]) if split is None else [split]
    if splits[0] not in manifest.splits:
        raise UsageError(f"{root} has no split {splits[0]!r}. Name one of: {', '.join(manifest.splits)}.")
    return Dataset(root, manifest, *splits)
