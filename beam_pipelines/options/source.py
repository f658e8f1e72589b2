"""Flags that say how an input is read."""

from __future__ import annotations

from dataclasses import dataclass

from beam_pipelines.options.flags import flag


@dataclass(frozen=True)
class SourceOptions:
    """Reading the input"""

    input_format: str = flag("auto", "The input's format, where detection by content is wrong.")
