"""Describe a dataset, from its manifest."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.cli.summary import summarise
from beam_pipelines.format.manifest import read_manifest, to_json
from beam_pipelines.options.command_line import Parser


def run(arguments: Sequence[str]) -> int:
    parser = Parser("info", __doc__)
    parser.add_argument("dataset", metavar="DIR", help="The folder that convert wrote.")
    parser.add_argument("--json", action="store_true", help="Print the whole manifest.")
    parsed = parser.parse(arguments)
    manifest = read_manifest(storage.absolute(parsed.dataset))
    if parsed.json:
        print(to_json(manifest).decode(), end="")
        return 0
    print(summarise(manifest))
    print(f"Recipe: {manifest.recipe or 'none'}")
    print(
        f"Format version {manifest.format_version}, layout {manifest.layout}, "
        f"header {manifest.header}, seed {manifest.seed}"
    )
    return 0
