"""A job's teacher: named by its content before the job, and tried out only once there is work to do."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from beam_pipelines import storage, work
from beam_pipelines.errors import UsageError
from beam_pipelines.identity import describe_code
from beam_pipelines.manifest import TeacherInfo
from beam_pipelines.options.teacher import TeacherOptions
from beam_pipelines.runners.cpus import allotted_cpus
from transforms.errors import SetupError
from transforms.teachers import Teacher
from transforms.teachers.apart import call_apart
from transforms.teachers.loaded import locate
from transforms.teachers.probe import Probe, probe

if TYPE_CHECKING:
    from beam_pipelines.job import Job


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
    found, side = job.found_teacher, job.options.images.size
    assert found is not None
    share = max(1, allotted_cpus() // processes) if processes else 1
    teacher = found.teacher.replace(threads=found.teacher.threads or share)
    # The machine that submits a job need not have the GPU that its workers will.
    tried, size = teacher if processes else teacher.replace(device="cpu"), (side, side) if side else None
    # A framework in this process would keep it from forking its workers, and hold memory that they need.
    # The only worker is this process, though, and keeps the model that the probe loads.
    apart = processes != 1 and isinstance(teacher.model, str)
    try:
        result: Probe = call_apart(probe, tried, size) if apart else probe(tried, size)
    except SetupError as error:
        raise UsageError(str(error)) from error.__cause__
    work.save(job.work.scratch("teacher"), result.settings)
    where = f"\n  on the {result.hardware}, {processes} x {teacher.threads} threads" if processes else ""
    return teacher, f"Teacher: {found.name} ({found.kind})\n  {result.settings}{where}"


def describe_teacher(job: Job) -> TeacherInfo | None:
    """For the manifest."""
    if (found := job.found_teacher) is None:
        return None
    try:
        settings = work.load(job.work.scratch("teacher"))
    except FileNotFoundError:  # A pipeline of the user's own runs no probe.
        settings = "; ".join(f"{name}: {value}" for name, value in found.teacher.shaping_settings().items())
    return TeacherInfo(found.name, found.kind, found.sha256, settings)
