"""Convert an image dataset into shuffled, sharded TFRecords. Beam's own flags, such as --runner and
--direct_num_workers, may be given too."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.cli.running import run_aloud
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import Parser
from beam_pipelines.own_transforms import import_own_transforms


def run(arguments: Sequence[str]) -> int:
    usage = "%(prog)s --input PATH --output DIR [flags] [Beam options]"
    parser = Parser("convert", __doc__, usage=usage)
    parser.add_flags(Options.groups().values())
    parsed, beam_args = parser.parse_with_beam(arguments)
    options = Options.from_flags(**parser.flags(parsed))
    import_own_transforms()
    with storage.beam_settings(beam_args):
        run_aloud(options, beam_args)
    return 0
