"""Opening what the user gave as input."""

from __future__ import annotations

import contextlib
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.meaning.boxes import MASK_FILE
from beam_pipelines.meaning.wishes import source_options
from beam_pipelines.options import Options
from beam_pipelines.options.annotations import BINARY, KEEP, LEVELS
from beam_pipelines.options.labels import NONE, LabelOptions
from beam_pipelines.options.run import GivenInput
from beam_pipelines.sources.archives.store import member_url
from beam_pipelines.sources.base import NoImagesError, Source
from beam_pipelines.sources.detect import exclude_keys, open_source
from beam_pipelines.sources.trees.folder import FolderSource
from beam_pipelines.sources.trees.stylegan_labels import DATASET_JSON, stylegan_labels
from beam_pipelines.storage import real_path
from beam_pipelines.storage.tree import Tree
from beam_pipelines.tables.annotations.base import Found
from beam_pipelines.tables.annotations.declared import declared_root
from beam_pipelines.tables.annotations.finding import Searched, find_annotations
from beam_pipelines.tables.annotations.mask_tables import MaskTable, find_mask_tables, read_mask_table
from beam_pipelines.tables.annotations.yolo import DESCRIPTIONS
from beam_pipelines.tables.class_map import read_class_map
from beam_pipelines.tables.files import require_file
from beam_pipelines.tables.inputs.detect import NoTableError, ask_about_previews, open_tables
from beam_pipelines.tables.inputs.source import TableSource
from beam_pipelines.tables.opening import read_class_names
from transforms.annotations import MASK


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
    mask_tables: tuple[MaskTable, ...] = ()
    """Those that may name the classes of its masks."""

    @property
    def is_pattern(self) -> bool:
        return glob.has_magic(self.path) and not storage.exists(self.path)


def open_inputs(options: Options) -> tuple[Input, ...]:
    output = options.run.output
    ours = [path for path in (output, options.run.work_dir) if path]
    inputs: list[Input] = []
    seen, descriptions = set(), list[str]()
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
        if path.lower().endswith(DESCRIPTIONS) and storage.exists(path) and not storage.is_dir(path):
            descriptions.append(path)
            path = declared_root(path)
        if real_path(path) in map(real_path, ours):
            raise UsageError(f"{path} is an input, and is never written to. Choose another --output.")
        if real_path(path) in seen:
            raise UsageError(f"--input {path} is given twice.")
        seen.add(real_path(path))
        inner = _inputs_within(path, options.run.input)
        try:
            source = _open(path, options, inner)
        except NoImagesError:
            if inner:
                continue
            raise
        own, metadata = _own_label_file(path, source), tuple(source.label_files)
        inputs.append(Input(path, given.split, source, label_file=own, metadata=metadata))
    searched = [Searched(found.source, found.split, found.is_pattern) for found in inputs]
    inputs = [
        replace(found, source=source, annotations=its)
        for found, (source, its) in zip(
            inputs, find_annotations(searched, descriptions, options), strict=True
        )
    ]
    for path in label_files(inputs, options.labels):
        require_file(path)
    if options.labels.class_file:
        read_class_names(options.labels.class_file, options.source.label_encoding)
    read_class_map(options)
    return tuple(replace(found, mask_tables=_mask_tables(found, options)) for found in inputs)


def _mask_tables(found: Input, options: Options) -> tuple[MaskTable, ...]:
    wish, encoding = options.annotations.mask_classes, options.source.label_encoding
    if wish not in (None, BINARY, LEVELS):
        return () if wish in (NONE, KEEP) else (read_mask_table(member_url(wish), encoding),)
    source, places = found.source, [one.path for one in found.annotations if one.format == "masks"]
    tree = source.tree or source.found_in
    if tree and not source.masks and Column(MASK, "bytes") in source.schema:
        places.append(tree.root)
    if isinstance(source, TableSource) and any(MASK_FILE in one.files.values() for one in source.tables):
        tree = Tree(source.root)
        places.append(source.root)
    others = {*options.labels.label_file, *options.labels.class_files().values()}
    tables = find_mask_tables(places, tree.root if tree else None, encoding)
    return tuple(table for table in tables if table.path not in others)


def mask_table_files(inputs: Sequence[Input]) -> list[str]:
    return [table.path for found in inputs for table in found.mask_tables]


def _open(path: str, options: Options, inner: Sequence[str]) -> Source:
    """An input that holds no images may be tables of their paths or addresses."""
    reading, skip = source_options(options), list(filter(None, [options.run.output]))
    reading = replace(reading, exclude=(*reading.exclude, *inner))
    tree = Tree.of(path, skip, reading.exclude)
    try:
        source = open_source(path, reading, skip=skip)
    except NoImagesError:
        if reading.input_format in ("auto", "table", "csv", "parquet") and not inner:
            with contextlib.suppress(NoTableError):
                return exclude_keys(open_tables(tree, options), reading)
        raise
    if isinstance(source, FolderSource) and reading.input_format == "auto" and not options.labels.label_file:
        ask_about_previews(tree, options)
    return source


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
    yield from (("--mask_classes", path) for path in mask_table_files(inputs))
    for one in (one for found in inputs for one in found.annotations):
        yield from ((f"--{one.format}" if one.is_part else "--annotations", path) for path in one.files())


def annotation_stamps(inputs: Sequence[Input]) -> Iterator[object]:
    """Values that change when one of those files does."""
    yield from (table.rows for found in inputs for table in found.mask_tables)
    yield from (stamp for found in inputs for one in found.annotations for stamp in one.stamps())


def _inputs_within(path: str, given: Sequence[GivenInput]) -> list[str]:
    """Patterns for --exclude. An input that lies inside another takes its files away from that one."""
    inner = (one.source for one in given if isinstance(one.source, str))
    return [
        f".{other[len(path) :]}" for other in inner if other.startswith(f"{path}/") and storage.is_dir(path)
    ]


def _own_label_file(path: str, source: Source) -> str | None:
    """The `dataset.json` of a StyleGAN folder, if it lists any labels."""
    inside = storage.join(path, DATASET_JSON)
    has_one = isinstance(source, FolderSource) and storage.is_dir(path) and storage.exists(inside)
    return inside if has_one and stylegan_labels(path, storage.read(inside)) else None
