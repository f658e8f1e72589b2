"""Flags that attach a teacher model's output to each record."""

from __future__ import annotations

from dataclasses import dataclass

from beam_pipelines.options.flags import flag


@dataclass(frozen=True)
class TeacherOptions:
    """Teacher"""

    embedding_dtype: str | None = flag(
        None,
        "How embeddings are stored (default: float32, or as the input has them).",
        choices=("float32", "float16"),
    )
