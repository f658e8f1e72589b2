"""A job's plan: what `decide` needs is fetched, and what it decides is looked at."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.census import Census
from beam_pipelines.stages.plan.decide import Assignments, Plan, decide
from beam_pipelines.stages.plan.keys import Keys
from beam_pipelines.stages.plan.listed import Listed
from beam_pipelines.stages.plan.look import look_at_plan


def make_plan(census: Census, listed: Listed, job: Job, pages: Sequence[str]) -> tuple[Plan, Assignments]:
    keys = Keys(census, pages, job)
    plan, given = decide(census, listed, job.inputs, job.options, keys.of)
    ids = dict(getattr(listed, "id_columns", {}))
    if listed.groups is not None:
        ids[getattr(job.options.labels, "group_column", "")] = listed.groups
    plan.notices.extend(look_at_plan(job, census, plan, given, ids, keys.own))
    return plan, given
