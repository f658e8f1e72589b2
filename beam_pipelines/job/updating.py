"""Whether a finished dataset can be updated by a job: its stored images must be what the job would make."""

from __future__ import annotations

import dataclasses

from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Identity, Manifest
from beam_pipelines.job.identity import difference
from beam_pipelines.job.images import image_settings
from beam_pipelines.job.job import Job

# Any other flag, a new one too, is taken to shape the stored images.
_FREE_GROUPS = ("source", "labels", "selection", "shards")
_FREE_FLAGS = {"--annotations", "--masks", "--instance_masks", "--view_order", "--check"}
_BOUND_FLAGS = {"--layout", "--pixel_range"}


def require_updatable(job: Job, manifest: Manifest) -> None:
    """Raises UsageError."""
    options = job.options
    free = {
        f"--{field.name}" for group in _FREE_GROUPS for field in dataclasses.fields(getattr(options, group))
    }
    free = (free | _FREE_FLAGS) - _BOUND_FLAGS
    before, now = (
        Identity({name: value for name, value in identity.flags.items() if name not in free}, "", {})
        for identity in (manifest.job, job.work.identity)
    )
    change = difference(before, now)
    if not change and image_settings(options)[0].needs_survey and manifest.recipe != str(job.recipe):
        change = f"the recipe was {manifest.recipe}, and the input's sizes now make it {job.recipe}"
    if change:
        raise UsageError(
            f"--update can keep no image of {options.run.output}: {change}. Give the flags that made it, or "
            "use --overwrite to convert everything anew."
        )
