"""Starts Python workers for task managers, each in a process of its own: python -m clusters.worker_pool PORT

This is Beam's `worker_pool_main`, but on loopback only, and fit for several task managers.
"""

from __future__ import annotations

import os
import signal
import sys

from beam_pipelines.runners.quiet import import_beam


def main(port: int) -> None:
    import_beam()
    from beam_pipelines.runners.worker_pool import worker_pool

    # Beam starts a worker as plain `python`.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with worker_pool(processes=True, port=port):
        signal.pause()


if __name__ == "__main__":
    main(int(sys.argv[1]))
