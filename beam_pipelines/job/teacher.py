"""A job's teacher: named by its content before the job, and tried out only once there is work to do."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.digests import describe_code
from beam_pipelines.format.manifest import TeacherInfo
from beam_pipelines.job.survey import output_sizes
from beam_pipelines.options.teacher import TeacherOptions
from beam_pipelines.runners.cpus import allotted_cpus
from beam_pipelines.work import folder as work
from transforms.errors import SetupError
from transforms.teachers import Teacher
from transforms.teachers.child_process import call_apart
from transforms.teachers.loaded import locate
from transforms.teachers.probe import USUAL_SIZES, Probe, probe

if TYPE_CHECKING:
    from beam_pipelines.job.job import Job


@dataclass(frozen=True)
class FoundTeacher:
    """A teacher that any worker can find, and will check against its hash."""

    teacher: Teacher
    name: str
    kind: str
    sha256: str


def find_teacher(options: TeacherOptions) -> FoundTeacher | None:
    """Loads neither the model nor its framework. Raises SetupError."""
    if options.teacher is None:
        return None
    given = options.teacher if isinstance(options.teacher, Teacher) else Teacher(options.teacher)
    teacher = given.replace(**options.settings(), fetch=given.fetch or storage.local_copy)
    files = locate(teacher)
    if not files.paths:
        sha256 = hashlib.sha256(describe_code(teacher.model).encode()).hexdigest()
        return FoundTeacher(teacher, files.name, files.kind, sha256)
    sha256 = files.checked_sha256(teacher.sha256)
    return FoundTeacher(teacher.replace(model=files.reference, sha256=sha256), files.name, files.kind, sha256)


def try_teacher(job: Job, processes: int | None) -> tuple[Teacher, str]:
    """The teacher with its share of the CPUs, and what to tell the user about it. Raises UsageError.

    `processes` is how many will load it on this machine: None if the job runs elsewhere.
    """
    found = job.found_teacher
    assert found is not None
    share = max(1, allotted_cpus() // processes) if processes else 1
    teacher = found.teacher.replace(threads=found.teacher.threads or share)
    # The machine that submits a job need not have the GPU that its workers will.
    tried = teacher if processes else teacher.replace(device="cpu")
    sizes = output_sizes(job.recipe, sources=())
    if not (sizes and job.only_flags):  # The user's own steps may change the size.
        sizes += USUAL_SIZES
    # A framework in this process would keep it from forking its workers, and hold memory that they need.
    # The only worker is this process, though, and keeps the model that the probe loads.
    apart = processes != 1 and isinstance(teacher.model, str)
    try:
        result: Probe = call_apart(probe, tried, sizes) if apart else probe(tried, sizes)
    except SetupError as error:
        raise UsageError(str(error)) from error.__cause__
    work.save(job.work.scratch("teacher"), result)
    where = f"\n  on the {result.hardware}, {processes} x {teacher.threads} threads" if processes else ""
    lines = [f"Teacher: {found.name} ({found.kind})", result.settings + where, *result.doubts]
    return teacher, "\n  ".join(lines)


def teacher_doubts(job: Job) -> tuple[str, ...]:
    """What the trial run showed to be amiss."""
    return result.doubts if (result := _saved_probe(job)) else ()


def describe_teacher(job: Job) -> TeacherInfo | None:
    """For the manifest."""
    if (found := job.found_teacher) is None:
        return None
    given = "; ".join(f"{name}: {value}" for name, value in found.teacher.shaping_settings().items())
    result = _saved_probe(job)
    return TeacherInfo(found.name, found.kind, found.sha256, result.settings if result else given)


def _saved_probe(job: Job) -> Probe | None:
    try:
        return work.load(job.work.scratch("teacher")) if job.teacher else None
    except FileNotFoundError:  # A pipeline of the user's own runs no probe.
        return None
