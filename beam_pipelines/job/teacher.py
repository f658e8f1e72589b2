"""A job's teacher: named by its content before the job, and tried out only once there is work to do."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.digests import describe_code
from beam_pipelines.format.manifest import TeacherInfo
from beam_pipelines.options.teacher import TeacherOptions
from beam_pipelines.questions import Choice, choice, question
from beam_pipelines.runners.cpus import allotted_cpus
from beam_pipelines.wording import counted
from transforms.errors import SetupError
from transforms.geometry import Size
from transforms.teachers import Teacher
from transforms.teachers.child_process import call_in_child
from transforms.teachers.files import locate, with_named_weights
from transforms.teachers.hub import HUB_KINDS
from transforms.teachers.probe import Probe, probe
from transforms.teachers.scaling import UnknownScaling

# The mean, the scale, whether blue comes first, and who trains with them.
_CONVENTIONS = (
    ("123.675,116.28,103.53", "58.395,57.12,57.375", False, "ImageNet's statistics: torchvision, DINO"),
    ("0", "255", False, "0 to 1: YOLO, TensorFlow Hub"),
    ("127.5", "127.5", False, "-1 to 1: MobileNet and Inception in Keras, SigLIP"),
    ("0", "1", False, "0 to 255, as stored"),
    ("122.771,116.746,104.094", "68.501,66.632,70.323", False, "CLIP's statistics"),
    ("103.939,116.779,123.68", "1", True, "Caffe's: ResNet50 and VGG in Keras"),
)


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

    @property
    def may_lack_scaling(self) -> bool:
        """Whether the sizes of the stored images may have to settle it."""
        is_file = self.kind not in (*HUB_KINDS, "function", "handler")
        return is_file and not (self.teacher.size or (self.teacher.mean and self.teacher.scale))

    def tried(
        self, sizes: Sequence[Size], processes: int | None, stored: Sequence[Size] = ()
    ) -> tuple[FoundTeacher, str]:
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
            result = call_in_child(probe, here, sizes, stored) if in_child else probe(here, sizes, stored)
        except UnknownScaling as error:
            problem, channels = error.args
            raise question(problem, _scalings(teacher, channels)) from None
        except SetupError as error:
            raise UsageError(str(error)) from error.__cause__
        device = "the CPU" if result.device == "cpu" else counted(result.copies, "GPU")
        hardware = f"on {device}, batches of {result.batch_size}, {processes} x {teacher.threads} threads"
        where = f"\n  {hardware}" if processes else ""
        if processes and in_child and teacher.device == "auto":
            # What was announced holds for every worker: none falls back on the CPU by itself.
            teacher = teacher.replace(device=result.device.partition(":")[0])
        lines = [f"Teacher: {self.name} ({self.kind})", result.settings + where, *result.notices]
        return dataclasses.replace(self, teacher=teacher, probe=result), "\n  ".join(lines)


def _scalings(teacher: Teacher, channels: int) -> Iterator[Choice]:
    """A mean or a scale that the user gave alone stays, and the choices complete it."""
    for mean, scale, bgr, users in _CONVENTIONS:
        if channels == 1 and "," in mean:
            continue
        if not (teacher.mean or teacher.scale):
            yield choice(
                "--teacher_mean", mean, "--teacher_scale", scale, *["--teacher_bgr"] * bgr, gives=users
            )
        elif not bgr:
            yield choice("--teacher_scale", scale) if teacher.mean else choice("--teacher_mean", mean)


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
    teacher = teacher.replace(model=files.reference, sha256=sha256)
    # Workers do not check these weights, since the function may find them elsewhere there.
    if (whole := with_named_weights(files)) != files:
        sha256 = whole.checked_sha256(None)
    return FoundTeacher(teacher, files.name, files.kind, sha256)
