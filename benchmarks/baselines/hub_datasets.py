"""The Pillow script's work through Hugging Face's `datasets`: shuffle, map on every core, write Parquet."""

from __future__ import annotations

import math
import os
import tempfile
from typing import Any

from benchmarks.baselines import pool
from benchmarks.baselines.pillow_pool import resize


def main() -> None:
    flags = pool.parse_flags()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=cache)
        import datasets

        def convert(row: dict[str, Any]) -> dict[str, Any]:
            return {"image": {"bytes": resize(f"{flags.input}/{row['key']}", flags.size), "path": None}}

        datasets.disable_progress_bars()
        keys, labels = zip(*pool.shuffled_photos(flags.input), strict=True)
        listed = datasets.Dataset.from_dict({"key": keys, "label": labels})
        done = listed.map(convert, num_proc=flags.workers, cache_file_name=f"{cache}/mapped.arrow")
        shards = math.ceil(len(done) / pool.IMAGES_PER_SHARD)
        os.makedirs(flags.output)
        for shard in range(shards):
            done.shard(shards, shard, contiguous=True).to_parquet(f"{flags.output}/train-{shard:05}.parquet")


if __name__ == "__main__":
    main()
