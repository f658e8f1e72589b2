"""A job: options checked against the input, and turned into what workers need."""

from __future__ import annotations

import dataclasses
import functools
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError, usage_errors
from beam_pipelines.format.digests import digest
from beam_pipelines.format.manifest import JOURNAL, MANIFEST, STATE_FOLDER, Manifest
from beam_pipelines.job.corrections import read_drops, read_groups, read_relabels
from beam_pipelines.job.dicom_tags import wanted_tags
from beam_pipelines.job.history import keeps_images, refuse_views_of_views
from beam_pipelines.job.identity import files_digest, identify
from beam_pipelines.job.images import image_settings, with_inputs_type, with_job_levels
from beam_pipelines.job.inputs import Input, open_inputs
from beam_pipelines.job.levels import settle_decoding
from beam_pipelines.job.missing_shards import refuse_missing_shards
from beam_pipelines.job.survey import image_sizes, output_sizes
from beam_pipelines.job.teacher import FoundTeacher, find_teacher
from beam_pipelines.job.teacher_outputs import InputOutputs, input_outputs
from beam_pipelines.layouts import find_layout
from beam_pipelines.layouts.base import Layout
from beam_pipelines.layouts.rules import settle_flags
from beam_pipelines.layouts.shapes import usual_size
from beam_pipelines.meaning.condition import parse_condition
from beam_pipelines.options import Options
from beam_pipelines.options.config import config_of
from beam_pipelines.options.run import FROM_PYTHON
from beam_pipelines.options.shards import BATCH_ORDERS
from beam_pipelines.sources.tfrecords.dataset import DatasetSource
from beam_pipelines.tables.asked import refuse_misspelt_names
from beam_pipelines.work.folder import Work, state_path
from transforms.decoding import Decoding
from transforms.encoding import Encoding
from transforms.recipe import Recipe
from transforms.teachers.modules import module_source
from transforms.teachers.teacher import KINDS, Teacher

_MOST_INPUTS_AT_ONCE = 32
"""A worker that reads by position may have a file of each input open."""


@dataclass(frozen=True)
class Job:
    """Everything that a stage needs. Every worker gets a copy, so it holds nothing for each sample."""

    options: Options
    inputs: tuple[Input, ...]
    recipe: Recipe
    decoding: Decoding
    encoding: Encoding
    layout: Layout
    work: Work
    found_teacher: FoundTeacher | None = None
    files_at_launch: str = ""
    only_flags: bool = False
    """No step or pipeline of the user's own takes part, so the flags say all that happens to a sample."""
    is_trial: bool = False
    """It is only planned, to see whether its flags work."""
    fatal: frozenset[int] = frozenset()
    """The positions of samples that crash a worker."""
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    """For the manifest, as yet with absolute paths."""
    notices: tuple[str, ...] = ()
    """What a look at the files has shown."""
    dicom_tags: tuple[str, ...] = ()
    """Those that the scan reads from the files, and adds to their entries' fields."""
    input_outputs: InputOutputs = dataclasses.field(default_factory=InputOutputs)

    @property
    def teacher(self) -> Teacher | None:
        """What a pipeline of your own gives to `Embed`."""
        return self.found_teacher.teacher if self.found_teacher else None

    @property
    def original(self) -> Manifest | None:
        """The dataset that `embed` was given."""
        source, given = self.inputs[0].source, self.options.run.input[0]
        return source.manifest if given.is_original and isinstance(source, DatasetSource) else None

    @property
    def may_multiply(self) -> bool:
        """Whether one sample of the input may become several."""
        return not self.only_flags or self.recipe.tile is not None

    @property
    def reads_regions(self) -> bool:
        """Whether nothing needs an image whole, so that a large TIFF can stay on disk."""
        return self.recipe.tile is not None and self.recipe.ops[0] is self.recipe.tile

    @property
    def reads_singly(self) -> bool:
        """Whether each sample is converted before the next is read.

        What has been fetched must not wait unsaved for a slow host, and a user's code may reuse its arrays.
        """
        return any(found.source.is_remote or found.from_python for found in self.inputs)

    @functools.cached_property
    def reads_by_position(self) -> bool:
        """Whether workers take samples in their final order, and not in that of their source.

        A packed file whose bytes are kept is not copied to runs anyway, and is read faster from end to end.
        """
        run, keeps_bytes = self.options.run, not self.recipe.ops and self.encoding.format == "auto"
        return (
            len(self.inputs) <= _MOST_INPUTS_AT_ONCE
            and all(found.source.reads_anywhere for found in self.inputs)
            and not (keeps_bytes and all(found.source.files for found in self.inputs))
            and storage.has_cheap_requests(self.work.folder, *(found.path for found in self.inputs))
            and not (self.may_multiply or self.options.views.views > 1 or run.update or run.no_pointers)
        )

    def refuse_pieces(self, cause: str = "A step that gives several samples for one") -> None:
        """Raises UsageError if the records have places that were settled among the input's samples."""
        if self.options.shards.order in BATCH_ORDERS:
            what = f"the batches of --order {self.options.shards.order}. Order the result in a second job"
        elif any(found.source.paired for found in self.inputs):
            what = "the input's verification pairs"
        elif self.original:
            what = "the order that embed keeps. Use convert"
        else:
            return
        raise UsageError(f"{cause} would break up {what}.")


@usage_errors()
def make_job(options: Options, steps: Sequence[Any] | None = None) -> Job:
    """Runs the cheap checks, and writes nothing.

    `steps` are the user's own, and count in its identity. None stands for a pipeline that we do not build.
    """
    run = options.run
    if not run.input or not run.output:
        raise UsageError("Give --input PATH and --output DIR. See beam-pipelines convert --help.")
    layout = find_layout(options.shards.layout)
    rules = layout.rules_for(options)
    given, options = options, settle_flags(options, rules)
    image_settings(options, rules)  # Refuses what it can before the inputs are opened.
    for read in (read_drops, read_relabels, read_groups):
        read(options)  # Refuses an unusable list before the scan.
    if options.selection.where is not None:
        parse_condition(options.selection.where)
    inputs = with_job_levels(open_inputs(options), options)
    refuse_missing_shards([found.source for found in inputs])
    options = with_inputs_type(options, inputs)
    recipe, decoding, encoding = image_settings(options, rules)
    decoding, notices = settle_decoding(decoding, inputs)
    found_teacher = find_teacher(options.teacher)
    if recipe.needs_survey:
        recipe = recipe.resolved(image_sizes([found.source for found in inputs]))
    refuse_views_of_views(inputs, options)
    if not steps and keeps_images(inputs, options):
        encoding = dataclasses.replace(encoding, copies_records=True)
    only_flags = steps is not None and not steps
    teacher = found_teacher.teacher if found_teacher else None
    outputs = input_outputs(inputs, options, recipe, rules, teacher, only_flags=only_flags)
    # The user's own steps may change the size.
    sizes = output_sizes(recipe, [found.source for found in inputs]) if rules.one_size and only_flags else []
    layout.prepare(options, usual_size(options.shards.layout, rules, sizes), decoding.deep_type)
    identity = identify(options, inputs, steps or (), found_teacher)
    # An update keeps splits and class ids, so its positions are not those of the same job begun afresh.
    signs = (storage.join(run.output, MANIFEST), storage.join(run.output, JOURNAL))
    kind = ["update"] if run.update and any(map(storage.exists, signs)) else []
    if run.work_dir:  # Hidden, so that it is no part of an input around it.
        folder = storage.join(run.work_dir, f"{STATE_FOLDER}-{digest([run.output, identity, *kind])}")
    else:
        folder = state_path(run.output, f"work-{digest([identity, *kind])}")
    work = Work(run.output, folder, uuid.uuid4().hex, identity)
    files = files_digest(inputs)
    job = Job(options, inputs, recipe, decoding, encoding, layout, work, found_teacher, files, only_flags)
    if recipe.tile:
        job.refuse_pieces("Tiles")
    job = dataclasses.replace(job, dicom_tags=wanted_tags(options, inputs))
    if not any(found.annotations or found.metadata for found in inputs):
        refuse_misspelt_names(options, [found.source for found in inputs], job.dicom_tags)
    return dataclasses.replace(job, config=_config(given, job, steps), notices=notices, input_outputs=outputs)


def _from_anywhere(teacher: Teacher) -> Any:
    """A module of the working folder is named by its file."""
    module, _, function = teacher.model.rpartition(":") if isinstance(teacher.model, str) else ("", "", "")
    is_module = all(map(str.isidentifier, module.split(".")))
    source = module_source(module, [os.getcwd()]) if is_module and module not in KINDS else None
    return f"{source}:{function}" if source else teacher.model


def _config(given: Options, job: Job, steps: Sequence[Any] | None) -> dict[str, Any]:
    """With the teacher as it was found: by its whole path, or its commit on the Hub."""
    if teacher := job.teacher:
        settings = teacher.shaping_settings() | {"kind": teacher.kind, "import": teacher.imports}
        flags: dict[str, Any] = {
            f"teacher_{name}": value for name, value in (settings | {"trusted": teacher.trusted}).items()
        }
        given = dataclasses.replace(
            given, teacher=dataclasses.replace(given.teacher, teacher=_from_anywhere(teacher), **flags)
        )
    config = config_of(given)
    if steps is None or len(steps) > len(given.run.step):
        config["step"] = [*given.run.step, FROM_PYTHON]
    of_original = ("layout", "header", "compression", "order") if job.original else ()
    return {name: value for name, value in config.items() if name not in of_original}
