"""`beam_pipelines.convert`, but every sample is a family of its own. Forked workers inherit the change."""

import runpy

from beam_pipelines.pipeline import ptransforms
from beam_pipelines.stages import planning
from beam_pipelines.stages.plan import families

if __name__ == "__main__":
    ptransforms.seeks_copies = planning.seeks_copies = lambda job: False
    families._ties = lambda samples, job: iter(())
    runpy.run_module("beam_pipelines.convert", run_name="__main__")
