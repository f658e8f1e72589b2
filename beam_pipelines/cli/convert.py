"""Convert an image dataset into shuffled, sharded TFRecords."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.cli.running import run_aloud
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import Parser
from beam_pipelines.options.config import with_config
from beam_pipelines.options.inheritance import job_options
from beam_pipelines.own_transforms import import_own_transforms
from beam_pipelines.sources.formats import FORMATS

COMMON_FLAGS = (
    *("input", "output", "size", "ops", "label_file", "split", "limit", "teacher", "layout", "num_shards"),
    *("seed", "plan_only", "overwrite", "update"),
)

_INTRODUCTION = """\
Examples:
  A folder for each class, to 256 x 256, with a tenth kept for validation:
    %(prog)s --input photos --output out --size 256 --split validation=0.1
  Labels from a table. See what would be written, and write nothing:
    %(prog)s --input photos --label_file labels.csv --output out --plan_only
  Two augmented views of each image in an archive:
    %(prog)s --input photos.zip --output views --views 2 \\
        --ops "random_resized_crop(112)|flip"
  A RecordIO file, shuffled, with its image bytes unchanged:
    %(prog)s --input faces/train.rec --output shuffled

Input formats, detected by content:
{formats}

Beam's flags may be given too, such as --runner, and --direct_num_workers N for
the number of local processes (default: one for each CPU)."""


def run(arguments: Sequence[str]) -> int:
    parser = _parser()
    parsed, beam_args = parser.parse_with_beam(arguments)
    flags, beam_args = with_config(parsed.config, parser.flags(parsed), beam_args)
    with storage.beam_settings(beam_args):
        options = job_options(flags)
        import_own_transforms()
        run_aloud(options, beam_args)
    return 0


def _parser() -> Parser:
    formats = ", ".join(["folder", *sorted(FORMATS)]) + ", and datasets that this command wrote"
    introduction = _INTRODUCTION.format(formats=textwrap.indent(textwrap.fill(formats, 76), "  "))
    parser = Parser(
        "convert",
        f"{__doc__}\n\n{introduction}",
        usage="%(prog)s --input PATH --output DIR [flags]",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_config()
    parser.add_flags(Options.groups().values(), COMMON_FLAGS)
    return parser
