"""MXNet's own im2rec, which writes RecordIO. Run it with an interpreter that has MXNet and OpenCV."""

from __future__ import annotations

import os
import runpy
import sys

import numpy as np

from benchmarks.baselines import pool

if __name__ == "__main__":
    np.bool = bool  # type: ignore[assignment, misc]  # MXNet 1.9.1 imports on NumPy 1.26 only with this.
    import mxnet

    flags = pool.parse_flags()
    os.makedirs(flags.output)
    with open(f"{flags.output}/train.lst", "w") as listing:
        for number, (key, label) in enumerate(pool.shuffled_photos(flags.input)):
            print(number, label, key, sep="\t", file=listing)
    settings = f"--resize={flags.size} --center-crop --quality={pool.QUALITY} --num-thread={flags.workers}"
    sys.argv[1:] = [f"{flags.output}/train", flags.input, *settings.split()]
    runpy.run_path(f"{os.path.dirname(mxnet.__file__)}/tools/im2rec.py", run_name="__main__")
