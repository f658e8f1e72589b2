"""Flags that say how records are arranged in files."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from beam_pipelines.errors import UsageError
from beam_pipelines.options.flags import flag, whole_number


def _parse_bytes(value: Any) -> int:
    found = re.fullmatch(r"(\d*\.?\d+) ?(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if found:
        number, prefix, binary = found.groups()
        size = int(float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1 if prefix else 0))
        if size >= 1000:
            return size
    raise ValueError("expected a size of 1kB or more, with its unit, such as 100MB or 1GiB")


@dataclass(frozen=True)
class ShardOptions:
    """Shards"""

    layout: str = flag("default", "The files and features to write.", metavar="NAME")
    header: str = flag(
        "first",
        "Where each shard describes itself: in its first sample, in a record of its own, or nowhere.",
        choices=("first", "separate", "none"),
    )
    num_shards: int | None = flag(None, "Shards in each split.", parse=whole_number(1), metavar="N")
    shard_size: int | None = flag(
        None, "The size to aim for instead (default: 256MB).", parse=_parse_bytes, metavar="SIZE"
    )
    order: str | None = flag(
        None,
        "The order of records in a split (default: shuffle, unless the input's order has a meaning).",
        choices=("shuffle", "source"),
    )

    def __post_init__(self) -> None:
        if self.num_shards and self.shard_size:
            raise UsageError("--num_shards and --shard_size both set the number of shards. Give only one.")
