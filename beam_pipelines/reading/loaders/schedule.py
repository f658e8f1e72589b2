"""Which records make each batch of an epoch, and how they are fetched."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.record import Record
from beam_pipelines.format.shuffling import permutation
from beam_pipelines.reading.loaders.ranks import rank_batches
from beam_pipelines.reading.loaders.settings import LoaderSettings
from beam_pipelines.reading.records import Selection


class Window(NamedTuple):
    """Batches whose records are in memory together."""

    steps: Sequence[int]
    batches: list[np.ndarray]
    reading_order: list[int]

    def only(self, steps: range) -> Window:
        """Less the batches before `steps`."""
        first = sum(step < steps.start for step in self.steps)
        if not first:
            return self
        needed = set(np.concatenate(self.batches[first:]).ravel().tolist())
        return Window(
            self.steps[first:], self.batches[first:], [n for n in self.reading_order if n in needed]
        )


class Schedule:
    """The batches of one rank. They depend on the settings and the epoch, and on nothing that changes."""

    def __init__(self, selection: Selection, settings: LoaderSettings) -> None:
        self.selection = selection
        self.settings = settings
        self._draw = settings.sampler.prepare(selection, settings) if settings.sampler else None
        records = selection.records
        self._seeks = records.seekable
        self._seeks_cheaply = self._seeks and storage.has_cheap_requests(records.root)
        self.sizes = [len(batch) for batch in self._batches(settings.epoch, streamed=True)]
        if not self.sizes:
            raise UsageError(
                f"{settings.sampler} finds no whole batch of {settings.batch_size} for each rank in "
                f"{records.root}. Lower batch_size."
            )

    @property
    def may_stream(self) -> bool:
        """Whether reading in stored order, through a buffer, gives the order that was asked for."""
        if self._draw or (self.settings.shuffle and self.settings.shuffle_buffer is None):
            return False
        # A buffer cannot mix records that were stored class by class, and would part pairs.
        records = self.selection.records
        return (records.manifest.order == "shuffle" and not records.paired) or not self.settings.shuffle

    def epoch_seed(self, epoch: int) -> int:
        return int(np.random.SeedSequence([self.settings.seed, epoch]).generate_state(1, np.uint64)[0]) >> 1

    def stream_order(self, epoch: int) -> np.ndarray:
        """This rank's records in long stretches of stored order, not yet mixed."""
        return np.concatenate(self._batches(epoch, streamed=True))

    def read(
        self, epoch: int, worker: int = 0, workers: int = 1, done: int = 0
    ) -> Iterator[tuple[int, list[Record]]]:
        """The step and the records of each batch that falls to one of the rank's workers.

        The workers' batches are collected in turns, and the first `done` of those are left out unread.
        """
        records, count = self.selection.records, len(self.sizes)
        streams = not self._seeks_cheaply and self.may_stream
        if streams and self.settings.shuffle:
            shares = [range(count * n // workers, count * (n + 1) // workers) for n in range(workers)]
        else:
            shares = [range(n, count, workers) for n in range(workers)]
        share, left = _resumed(shares, worker, done)
        planned = (self._streamed_windows if streams else self._indexed_windows)(epoch, share)
        windows, ahead = itertools.tee(each.only(left) for each in planned if each.steps[-1] in left)
        indices = (index for window in ahead for index in window.reading_order)
        fetched = records.stream(indices) if streams else records.fetch(indices)
        for window in windows:
            held = dict(zip(window.reading_order, fetched, strict=False))
            for step, batch in zip(window.steps, window.batches, strict=True):
                yield step, [held[index] for index in batch.ravel().tolist()]
            del held  # Or two windows would be in memory while the next is read.

    def _batches(self, epoch: int, streamed: bool) -> list[np.ndarray]:
        records, indices = self.selection
        seed = self.epoch_seed(epoch)
        if self._draw:
            return [indices[batch] for batch in self._draw(seed)]
        if records.paired and (self.settings.shuffle or self.settings.world_size > 1):
            return self._pair_batches(seed)
        if self.settings.shuffle and streamed:
            shards = np.split(indices, np.searchsorted(indices, records.shard_starts[1:-1]))
            indices = np.concatenate([shards[number] for number in permutation(len(shards), seed)])
            # Starting anywhere varies each rank's share, and what is dropped, even with one shard.
            indices = np.roll(indices, seed % len(indices))
        elif self.settings.shuffle:
            indices = indices[permutation(len(indices), seed)]
        return rank_batches(indices, self.settings)

    def _pair_batches(self, seed: int) -> list[np.ndarray]:
        (records, indices), size = self.selection, self.settings.batch_size
        if size % 2:
            raise UsageError(f"batch_size={size} would part the pairs of {records.root}. Use an even one.")
        pairs = indices.reshape(-1, 2)
        if self.settings.shuffle:
            pairs = pairs[permutation(len(pairs), seed)]
        halved = dataclasses.replace(self.settings, batch_size=size // 2)
        return [batch.ravel() for batch in rank_batches(pairs, halved)]

    def _indexed_windows(self, epoch: int, share: range) -> Iterator[Window]:
        batches = self._batches(epoch, streamed=False)
        # Without seeking, every window costs a pass over the shards.
        for steps in self._cut(share, buffered=not self._seeks):
            own = [batches[step] for step in steps]
            yield Window(steps, own, np.unique(np.concatenate(own)).tolist())

    def _streamed_windows(self, epoch: int, share: range) -> Iterator[Window]:
        batches, shuffle = self._batches(epoch, streamed=True), self.settings.shuffle
        for steps in self._cut(share, buffered=shuffle):
            own = [batches[step] for step in steps]
            indices = np.concatenate(own)
            if shuffle:
                mixed = indices[permutation(len(indices), self.epoch_seed(epoch), steps[0])]
                own = np.split(mixed, np.cumsum([len(batch) for batch in own])[:-1])
            yield Window(steps, own, list(dict.fromkeys(indices.tolist())))

    def _cut(self, steps: range, buffered: bool) -> Iterator[range]:
        records = self.settings.shuffle_buffer or LoaderSettings.shuffle_buffer or 0
        length = max(1, records // self.settings.batch_size) if buffered else 1
        return (steps[start : start + length] for start in range(0, len(steps), length))


def _resumed(shares: list[range], worker: int, done: int) -> tuple[range, range]:
    """A worker's share, and what is left of it. Worker 0 is asked first, so it takes the next turn."""
    rounds = range(max(map(len, shares)))
    turns = (number for turn in rounds for number, share in enumerate(shares) if turn < len(share))
    taken = list(itertools.islice(turns, done))
    own = (worker + (taken[-1] + 1 if taken else 0)) % len(shares)
    return shares[own], shares[own][taken.count(own) :]
