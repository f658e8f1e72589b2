"""Opening what the user gave as input."""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options import Options
from beam_pipelines.options.labels import NONE, LabelOptions
from beam_pipelines.sources.base import Source
from beam_pipelines.sources.detect import exclude_keys, open_source
from beam_pipelines.storage import real_path
from beam_pipelines.tables.annotations.base import Found
from beam_pipelines.tables.annotations.choice import choose
from beam_pipelines.tables.annotations.roles import below, look, split_of, with_roles
from beam_pipelines.tables.annotations.table import AnnotationTable, parse, settle
from beam_pipelines.tables.matching import Keys
from beam_pipelines.tables.table import open_tables, own_label_file, read_class_names


@dataclass(frozen=True)
class Input:
    """One --input, opened."""

    path: str
    """For a source given from Python, its name among the inputs."""
    split: str | None
    source: Source
    from_python: bool = False
    label_file: str | None = None
    """The labels that the input carries beside its images, as a StyleGAN folder does."""
    annotations: tuple[Found, ...] = ()
    """Those about its images. The first input also has those that may be about any."""
    metadata: tuple[str, ...] = ()
    """The tables that describe its images, as in Hugging Face's `imagefolder`."""


def open_inputs(options: Options) -> tuple[Input, ...]:
    output = options.run.output
    ours = [path for path in (output, options.run.work_dir) if path]
    inputs: list[Input] = []
    seen = set()
    for number, given in enumerate(options.run.input):
        if not isinstance(given.source, str | Source):
            raise UsageError(
                f"The input is a {type(given.source).__name__}: expected a path or a Source, such as "
                "from_arrays or from_paths gives."
            )
        if isinstance(given.source, Source):
            source = exclude_keys(given.source, options.source)
            inputs.append(Input(f"input{number}", given.split, source, from_python=True))
            continue
        path = given.source
        if real_path(path) in map(real_path, ours):
            raise UsageError(f"{path} is an input, and is never written to. Choose another --output.")
        if real_path(path) in seen:
            raise UsageError(f"--input {path} is given twice.")
        seen.add(real_path(path))
        source = open_source(path, options.source, skip=[output] if output else ())
        own, metadata = own_label_file(path), tuple(source.label_files)
        inputs.append(Input(path, given.split, source, label_file=own, metadata=metadata))
    inputs = _annotated(inputs, options)
    _check_label_files(inputs, options.labels)
    return tuple(inputs)


def label_files(inputs: Sequence[Input], options: LabelOptions) -> list[str]:
    """Those given, or else the input's own, unless a flag says where the labels come from."""
    if options.label_file:
        return list(options.label_file)
    metadata = [path for found in inputs for path in found.metadata]
    if options.label_regex or options.no_labels or options.label_depth:
        return metadata
    own = [found.label_file for found in inputs if found.label_file]
    if own and len(inputs) > 1:
        raise UsageError(
            f"{own[0]} holds the labels of one of several inputs. Convert it by itself, or choose the "
            "labels of all with --label_file, --label_regex, --label_depth or --no_labels."
        )
    return own + metadata


def annotation_files(inputs: Sequence[Input]) -> Iterator[tuple[str, str]]:
    """Each annotation or mask file that the job reads, after the flag that stands for it."""
    for one in (one for found in inputs for one in found.annotations):
        yield from (("--masks" if one.format == "masks" else "--annotations", path) for path in one.files())


def annotation_stamps(inputs: Sequence[Input]) -> Iterator[object]:
    """Values that change when one of those files does."""
    return (stamp for found in inputs for one in found.annotations for stamp in one.stamps())


def annotation_tables(
    inputs: Sequence[Input], options: Options, keys: Keys, ranked: Callable[[set[str]], list[str]]
) -> list[AnnotationTable]:
    """Reads all annotations. `ranked` puts the names of classes in the order of their ids."""
    tables, outlines = [], options.annotations.instance_masks
    for number, found in enumerate(inputs):
        for one in found.annotations:
            parsed = parse(one, keys, outlines=outlines, box_format=options.source.box_format)
            table = AnnotationTable(one, parsed, _key_maker(found.source, one))
            table.input = number if one.images and len(inputs) > 1 else None
            table.strict &= not options.source.exclude
            if one.format != "list" and split_of(one, found.annotations):
                table.split = None  # The source gives it.
            tables.append(table)
    settle(tables, ranked)
    return tables


def _key_maker(source: Source, found: Found) -> Callable[[str], str]:
    folder = below(source.tree, found.images) if found.images and source.tree else None
    return str if folder is None else lambda name: source.key_of(f"{folder}/{name}".lstrip("/"))


def _annotated(inputs: list[Input], options: Options) -> list[Input]:
    """Annotations are not inferred where a flag or a pattern says that the job is about something else."""
    labels, wanted = options.labels, options.annotations
    infer = not (labels.label_file or labels.label_regex or labels.no_labels or labels.label_depth)
    trees = [None if _is_pattern(found) else found.source.tree for found in inputs]
    is_off = wanted.annotations == (NONE,) and not wanted.masks
    seen = [
        look(found.source, options.source.exclude) if tree and not is_off else []
        for found, tree in zip(inputs, trees, strict=True)
    ]
    chosen = choose([one for some in seen for one in some], list(filter(None, trees)), wanted, infer)

    def home(one: Found) -> int:
        fits = (
            at for at, tree in enumerate(trees) if tree and one.images and below(tree, one.images) is not None
        )
        return next(fits, 0)

    inferred, keep_classes = not (wanted.annotations or wanted.masks), bool(labels.label_depth)
    return [
        replace(
            found,
            source=with_roles(found.source, chosen, its, inferred=inferred, keep_classes=keep_classes),
            annotations=tuple(one for one in chosen if home(one) == number),
        )
        for number, (found, its) in enumerate(zip(inputs, seen, strict=True))
    ]


def _is_pattern(found: Input) -> bool:
    return glob.has_magic(found.path) and not storage.exists(found.path)


def _check_label_files(inputs: Sequence[Input], options: LabelOptions) -> None:
    """Refuses an unusable file before the scan. The plan reads it again, so that it need not travel."""
    open_tables(label_files(inputs, options), options)
    if options.class_file:
        read_class_names(options.class_file, options.label_encoding)
