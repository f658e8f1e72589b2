"""A job's plan: what `decide` needs is fetched, and what it decides is looked at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from beam_pipelines.errors import UsageError
from beam_pipelines.job.corrections import read_drops, read_relabels
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.census import Census
from beam_pipelines.stages.plan.decide import Assignments, Changes, Plan, decide
from beam_pipelines.stages.plan.earlier import Earlier
from beam_pipelines.stages.plan.keys import Keys
from beam_pipelines.stages.plan.listed import Listed
from beam_pipelines.stages.plan.look import look_at_plan
from beam_pipelines.stages.plan.reusable import save_reusable
from beam_pipelines.work.folder import save


def make_plan(census: Census, listed: Listed, job: Job, pages: Sequence[str]) -> tuple[Plan, Assignments]:
    keys, options = Keys(census, pages, job), job.options
    earlier = Earlier.read(options.run.output) if options.run.update else None
    changes = Changes(read_drops(options), read_relabels(options), earlier)
    plan, given = decide(census, listed, job.inputs, options, keys, changes)
    if earlier:
        if options.labels.overlapping_labels == "offset" and plan.num_classes != earlier.manifest.num_classes:
            raise UsageError(
                "The number of classes has changed, which under --overlapping_labels offset may shift the "
                "ids of old classes. Use --overwrite."
            )
        object_ids: dict[int, int] = {}
        if plan.object_names:
            names, object_ids = earlier.with_object_ids(plan.object_names)
            plan = replace(plan, object_names=names)
        save_reusable(job, earlier, census, plan, keys, object_ids)
    save(known_path(job), {"key": keys.final, "stamp": census.stamps, "label": given.labels})
    ids = dict(listed.id_columns)
    if options.labels.group_column and listed.groups is not None:
        ids[options.labels.group_column] = listed.groups
    plan.notices.extend(look_at_plan(job, census, plan, given, ids, keys.own))
    return plan, given


def known_path(job: Job) -> str:
    """Of the fields of each row's origin that are known before it is read."""
    return job.work.scratch("known")
