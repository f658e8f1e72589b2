"""Check every checksum and count of a dataset, and name the shard, record and offset of any damage."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.options.command_line import Parser
from beam_pipelines.reading.verify import find_damage, find_strays
from beam_pipelines.wording import counted


def run(arguments: Sequence[str]) -> int:
    parser = Parser("verify", __doc__)
    parser.add_argument("dataset", metavar="DIR", help="The folder that convert wrote.")
    root = storage.absolute(parser.parse(arguments).dataset)
    manifest = read_manifest(root)
    faults = 0
    for fault in find_damage(root, manifest):
        print(fault, flush=True)
        faults += 1
    if warning := find_strays(root, manifest):
        print(f"Warning: {warning}")
    records = counted(sum(split.records for split in manifest.splits.values()), "record")
    shards = counted(sum(len(split.shards) for split in manifest.splits.values()), "shard")
    print(f"Damaged: {counted(faults, 'fault')}." if faults else f"OK: {records} in {shards}.")
    return 1 if faults else 0
