"""Convert an image dataset into shuffled, sharded TFRecords. Beam's own flags, such as --runner and
--direct_num_workers, may be given too."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.errors import JobError
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import Parser
from beam_pipelines.own_transforms import import_own_transforms

_RESUME = "The work so far is kept, and the next attempt resumes it."
_MAKE_ROOM = "Make room on the disk of the output or --work_dir, and the same command resumes the job."


def run(arguments: Sequence[str]) -> int:
    usage = "%(prog)s --input PATH --output DIR [flags] [Beam options]"
    parser = Parser("convert", __doc__, usage=usage)
    parser.add_flags(Options.groups().values())
    parsed, beam_args = parser.parse_with_beam(arguments)
    options = Options.from_flags(**parser.flags(parsed))
    import_own_transforms()
    with storage.beam_settings(beam_args):
        _convert(options, beam_args)
    return 0


def _convert(options: Options, beam_args: Sequence[str]) -> None:
    from beam_pipelines.api import plan_job, run_job
    from beam_pipelines.job import make_job
    from beam_pipelines.summary import summarise, summarise_plan

    started = time.monotonic()
    job = make_job(options)
    if options.run.plan_only:
        plan, size = plan_job(job, progress=True)
        print(summarise_plan(plan, str(job.recipe), size))
        return
    try:
        manifest, worked = run_job(job, (), beam_args, progress=True)
    except KeyboardInterrupt:
        print(f"Interrupted. {_RESUME}", file=sys.stderr)
        raise
    except (JobError, OSError) as error:
        advice = _MAKE_ROOM if os.strerror(errno.ENOSPC) in str(error) else _RESUME
        raise JobError(f"{error}\n{advice}") from None
    done = f"Wrote {{}} in {time.monotonic() - started:.1f} s" if worked else "{} is up to date"
    print(done.format(options.run.output), summarise(manifest), sep="\n", file=sys.stderr)
