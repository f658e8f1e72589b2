"""Draw a labelled contact sheet: of a dataset, or of an --input before and after a recipe, without converting
it. With the same flags and seed, convert writes the very images that the sheet shows."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from beam_pipelines import storage
from beam_pipelines.cli.arguments import add_splits, explained
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import MANIFEST
from beam_pipelines.inspection.targets import check_file
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import Parser
from beam_pipelines.options.flags import whole_number
from beam_pipelines.options.run import parse_path
from beam_pipelines.own_transforms import import_own_transforms

if TYPE_CHECKING:
    from PIL import Image

_GROUPS = ("source", "labels", "annotations", "selection", "images", "views")
_MOST_PIXELS = 1024 * 128**2


def run(arguments: Sequence[str]) -> int:
    parser = _parser()
    parsed = parser.parse(arguments)
    flags = parser.flags(parsed) | {"input": parsed.input, "seed": parsed.seed}
    if bool(parsed.dataset) == bool(parsed.input):
        parser.error("Give either the folder of a dataset, or --input PATH")
    if parsed.count * parsed.tile**2 > _MOST_PIXELS:
        parser.error("The sheet would be too large: lower --count or --tile")
    if not parsed.output.lower().endswith(".png"):
        parser.error("--output must end in .png")
    import_own_transforms()
    sheet = _of_dataset(parsed, flags) if parsed.dataset else _of_source(parsed, flags)
    with storage.publish(parsed.output) as file:
        sheet.save(file, "PNG")
    print(f"Wrote {parsed.output}", file=sys.stderr)
    return 0


def _parser() -> Parser:
    parser = Parser("preview", __doc__, usage="%(prog)s (DIR | --input PATH [flags]) [--output FILE.png]")
    add = parser.add_argument
    add("dataset", nargs="?", metavar="DIR", help="The folder that convert wrote.")
    add("--input", action="append", metavar="[SPLIT=]PATH", help="A source, as convert takes it.")
    add("--output", type=explained(parse_path), default="preview.png", help="(default: preview.png)")
    add("--overwrite", action="store_true", help="Replace that file if it exists.")
    add_splits(parser)
    add("--count", type=explained(whole_number(1)), default=24, help="Samples of each split (default: 24).")
    add("--tile", type=explained(whole_number(32)), default=128, help="Pixels a picture (default: 128).")
    add("--seed", metavar="N", help="Decides every random choice, as in convert (default: 0).")
    parser.add_flags(Options.groups()[name] for name in _GROUPS)
    return parser


def _of_dataset(parsed: argparse.Namespace, flags: dict[str, Any]) -> Image.Image:
    from beam_pipelines.inspection.preview import preview_dataset
    from beam_pipelines.reading.records import Records

    for name in (name for name, value in flags.items() if value is not None):
        remedy = "Choose splits with --splits." if name == "split" else f"Write --input {parsed.dataset}."
        raise UsageError(f"--{name} is for a source, and a dataset is shown as it is stored. {remedy}")
    if not storage.exists(storage.join(storage.absolute(parsed.dataset), MANIFEST)):
        raise UsageError(
            f"{parsed.dataset} has no {MANIFEST}: it is not a dataset's folder, or its job has not finished."
            "\nTo preview a source, give it as --input."
        )
    records = Records.open(parsed.dataset, parsed.splits)
    check_file(parsed.output, "--output", [records.root], overwrite=parsed.overwrite)
    return preview_dataset(records, parsed.count, parsed.tile)


def _of_source(parsed: argparse.Namespace, flags: dict[str, Any]) -> Image.Image:
    options = Options.from_flags(**flags)
    inputs = [*(str(given.source) for given in options.run.input), *options.labels.label_file]
    check_file(parsed.output, "--output", inputs, overwrite=parsed.overwrite)
    from beam_pipelines.inspection.preview import preview_source

    return preview_source(options, parsed.splits, parsed.count, parsed.tile)
