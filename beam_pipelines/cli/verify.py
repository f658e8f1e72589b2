"""Check every checksum and count of a dataset, and name the shard, record and offset of any damage."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.options.command_line import Parser
from beam_pipelines.own_transforms import import_own_transforms
from beam_pipelines.reading.verify import find_damage, find_strays, find_undecodable
from beam_pipelines.wording import counted


def run(arguments: Sequence[str]) -> int:
    parser = Parser("verify", __doc__)
    parser.add_argument("dataset", metavar="DIR", help="The folder that convert wrote.")
    parser.add_argument(
        "--decode",
        action="store_true",
        help="Also decode every image, to find damage from before the conversion.",
    )
    parsed = parser.parse(arguments)
    root = storage.absolute(parsed.dataset)
    manifest = read_manifest(root)
    import_own_transforms()
    faults = 0
    undecodable = find_undecodable(root, manifest) if parsed.decode else ()
    for fault in itertools.chain(find_damage(root, manifest), undecodable):
        print(fault, flush=True)
        faults += 1
    if warning := find_strays(root, manifest):
        print(f"Warning: {warning}")
    records = counted(sum(split.records for split in manifest.splits.values()), "record")
    shards = counted(sum(len(split.shards) for split in manifest.splits.values()), "shard")
    decoded = ", and every image decodes" if parsed.decode else ""
    print(f"Damaged: {counted(faults, 'fault')}." if faults else f"OK: {records} in {shards}{decoded}.")
    return 1 if faults else 0
