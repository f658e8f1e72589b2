"""The account of an input: the files that gave no sample, and the patterns of --exclude that matched."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

from beam_pipelines import storage
from beam_pipelines.format.manifest import Unused
from beam_pipelines.storage.tree import is_excluded

_MOST_KINDS = 10
_NEEDS_NO_MENTION = re.compile(
    r"(read[ _-]?me|licen[cs]e|copying|copyright|citation)([ ._-].*)?|thumbs\.db|desktop\.ini", re.IGNORECASE
)
_ENDING = re.compile(r"(\.tar)?\.[a-z][a-z0-9]{0,9}$")
_REMEDIES = {
    **dict.fromkeys((".csv", ".tsv", ".jsonl", ".xlsx", ".parquet", ".mat"), "--label_file"),
    **dict.fromkeys((".json", ".txt"), "--label_file or --annotations"),
    **dict.fromkeys((".xml", ".yaml", ".yml"), "--annotations"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".tar.gz", ".h5", ".hdf5", ".npy", ".npz", ".rec"), "--input"),
}


class Account:
    """Filled during a scan. It holds one name and a count for each kind, however many files there are."""

    def __init__(self, used: Iterable[str] = ()) -> None:
        """`used` are the files that the job reads by another way, such as its label files."""
        self._used = {storage.real_path(path) for path in used}
        self._used_names = {storage.basename(path) for path in (*used, *self._used)}
        self._kinds: dict[tuple[str, str], tuple[int, str]] = {}
        self.matched: set[str] = set()
        self.notices: list[str] = []

    def excludes(self, patterns: Sequence[str], *forms: str) -> bool:
        """Whether a pattern of --exclude names any of these forms of a path."""
        found = [pattern for pattern in patterns if any(is_excluded(form, [pattern]) for form in forms)]
        self.matched.update(found)
        return bool(found)

    def leave_file(self, path: str, shown: str) -> None:
        """Counts the file at `path` by its extension. `shown` is its name for the user."""
        name = storage.basename(path)
        if _NEEDS_NO_MENTION.fullmatch(name):
            return
        if name not in self._used_names or storage.real_path(path) not in self._used:
            ending = found[0] if (found := _ENDING.search(name.lower())) else ""
            self.leave(f"{ending or 'other'} file", shown, _REMEDIES.get(ending, ""))

    def leave(self, kind: str, example: str, remedy: str = "", count: int = 1) -> None:
        before, first = self._kinds.get((kind, remedy), (0, example))
        self._kinds[kind, remedy] = before + count, min(first, example)

    def add(self, other: Account) -> None:
        for (kind, remedy), (count, example) in other._kinds.items():
            self.leave(kind, example, remedy, count)
        self.matched |= other.matched
        self.notices += other.notices

    def unused(self) -> list[Unused]:
        """Those that a flag could use come first, then the most frequent. A long tail is one kind."""
        kinds = [Unused(kind, *tally, remedy) for (kind, remedy), tally in sorted(self._kinds.items())]
        kinds.sort(key=lambda unused: (not unused.remedy, -unused.count))
        if len(rest := kinds[_MOST_KINDS:]) > 1:
            count = sum(unused.count for unused in rest)
            kinds[_MOST_KINDS:] = [dataclasses.replace(rest[0], kind="further file", count=count, remedy="")]
        return kinds
