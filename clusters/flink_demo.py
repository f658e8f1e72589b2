"""Converts drawn pictures on a Flink cluster and locally, and compares: python -m clusters.flink_demo"""

from __future__ import annotations

import argparse
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from clusters.errors import ClusterError
from clusters.flink import CONVERTING, flink_cluster
from clusters.servers import offline
from examples.draw_shapes import draw_shapes


def demo(folder: Path) -> None:
    """Raises ClusterError unless both runners write the same files."""
    draw_shapes(folder / "images")
    _convert(folder / "images", folder / "local", [])
    with flink_cluster(folder / "cluster") as cluster:
        print(f"\nFlink is at {cluster.url}")
        _convert(folder / "images", folder / "flink", cluster.beam_args)
        for name, count in sorted(cluster.elements_taken(CONVERTING).items()):
            print(f"{name} converted {count} of the job's tasks")
        print(f"Flink's counters: {cluster.counters()}")
    local, flink = _contents(folder / "local"), _contents(folder / "flink")
    if different := sorted(name for name in local | flink if local.get(name) != flink.get(name)):
        raise ClusterError(f"These differ between the runners: {', '.join(different)}")
    print(f"All {len(local)} files equal the local runner's, byte for byte.")


def _convert(images: Path, output: Path, beam_args: list[str]) -> None:
    arguments = ["-m", "beam_pipelines.convert", f"--input={images}", f"--output={output}", "--size=64"]
    arguments += ["--num_shards=4", *beam_args]
    print(f"\n$ python {shlex.join(arguments)}", flush=True)
    if status := subprocess.run([sys.executable, *arguments], env=offline()).returncode:
        raise ClusterError(f"The conversion failed with status {status}.")


def _contents(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the cluster is stopped.
    folder = Path(tempfile.mkdtemp(prefix="flink-demo-"))
    try:
        demo(folder)
    except ClusterError as error:
        sys.exit(f"error: {error}\nThe outputs and logs are in {folder}.")
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. The outputs and logs are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
