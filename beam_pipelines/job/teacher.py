"""A job's teacher: named by its content before the job, and tried out only once there is work to do."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.digests import describe_code
from beam_pipelines.format.manifest import TeacherInfo
from beam_pipelines.options.teacher import TeacherOptions
from beam_pipelines.runners.cpus import allotted_cpus
from transforms.errors import SetupError
from transforms.geometry import Size
from transforms.teachers import Teacher
from transforms.teachers.child_process import call_in_child
from transforms.teachers.files import locate
from transforms.teachers.probe import Probe, probe


@dataclass(frozen=True)
class FoundTeacher:
    """A teacher that any worker can find, and will check against its hash."""

    teacher: Teacher
    name: str
    kind: str
    sha256: str
    probe: Probe | None = None
    """None until it is `tried`, as it never is in a pipeline of the user's own."""

    @property
    def info(self) -> TeacherInfo:
        """For the manifest."""
        given = "; ".join(f"{name}: {value}" for name, value in self.teacher.shaping_settings().items())
        return TeacherInfo(self.name, self.kind, self.sha256, self.probe.settings if self.probe else given)

    @property
    def notices(self) -> tuple[str, ...]:
        """What the trial run showed to be amiss."""
        return self.probe.notices if self.probe else ()

    def tried(self, sizes: Sequence[Size], processes: int | None) -> tuple[FoundTeacher, str]:
        """This teacher after a trial run, with its share of the CPUs, and what to tell the user about it.

        `processes` is how many will use it on this machine: None on a cluster. Raises UsageError.
        """
        share = max(1, allotted_cpus() // processes) if processes else 1
        teacher = self.teacher.replace(threads=self.teacher.threads or share)
        # The machine that submits a job need not have the GPU that its workers will.
        here = teacher if processes else teacher.replace(device="cpu")
        # A framework in this process would keep it from forking its workers, and hold memory that they need.
        # The only worker is this process, though, and keeps the model that the probe loads.
        in_child = processes != 1 and isinstance(teacher.model, str)
        try:
            result = call_in_child(probe, here, sizes) if in_child else probe(here, sizes)
        except SetupError as error:
            raise UsageError(str(error)) from error.__cause__
        device = "CPU" if result.device == "cpu" else "GPU"
        hardware = f"on the {device}, batches of {result.batch_size}, {processes} x {teacher.threads} threads"
        where = f"\n  {hardware}" if processes else ""
        if processes and in_child and teacher.device == "auto":
            # What was announced holds for every worker: none falls back on the CPU by itself.
            teacher = teacher.replace(device=result.device.partition(":")[0])
        lines = [f"Teacher: {self.name} ({self.kind})", result.settings + where, *result.notices]
        return dataclasses.replace(self, teacher=teacher, probe=result), "\n  ".join(lines)


def find_teacher(options: TeacherOptions) -> FoundTeacher | None:
    """Loads neither the model nor its framework. Raises SetupError."""
    if options.teacher is None:
        return None
    given = options.teacher if isinstance(options.teacher, Teacher) else Teacher(options.teacher)
    teacher = given.replace(**options.settings(), fetch=given.fetch or storage.local_copy)
    files = locate(teacher)
    if files.imports:
        teacher = teacher.replace(imports=files.imports.reference)
    if not files.paths:
        sha256 = hashlib.sha256(describe_code(teacher.model).encode()).hexdigest()
        return FoundTeacher(teacher, files.name, files.kind, sha256)
    sha256 = files.checked_sha256(teacher.sha256)
    return FoundTeacher(teacher.replace(model=files.reference, sha256=sha256), files.name, files.kind, sha256)
