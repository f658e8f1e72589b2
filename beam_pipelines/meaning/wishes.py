"""What the flags say about columns. Each format has its own word for a role, and any of them will do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from beam_pipelines.errors import UsageError
from beam_pipelines.meaning.titles import named
from beam_pipelines.options import Options
from beam_pipelines.options.labels import ALL, NONE
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.wording import first_of, suggestion

FLAGS = {
    "image": ("image_feature", "image_dataset"),
    "key": ("path_column", "key_feature"),
    "label": ("label_column", "label_feature", "label_dataset"),
    "split": ("split_column",),
    "text": ("text_column",),
    "keypoints": ("keypoint_columns",),
    "landmarks": ("landmark_columns",),
    "attributes": ("attribute_columns",),
    "group": ("group_column",),
    "kept": ("keep_columns",),
}
"""The flags of every role but `tags`, which are labels of which a sample may have several."""
SIDES = ("width", "height")
"""Where no table has such a column, these name the upright size of the image in its source."""


@dataclass(frozen=True)
class Wishes:
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names given for each role. `none` leaves a role empty."""
    stored_labels: str = "auto"
    has_separator: bool = False
    is_labelled: bool = False
    """The labels come from elsewhere, so nothing is asked about them."""
    finds_objects: bool = True
    """Columns may give boxes and keypoints unasked."""

    @classmethod
    def of(cls, options: Options) -> Wishes:
        labels = options.labels
        columns = {role: [name for flag in FLAGS[role] for name in _names(options, flag)] for role in FLAGS}
        is_labelled = bool(labels.no_labels or labels.label_regex)
        finds_objects = NONE not in (*options.annotations.annotations, options.source.box_feature)
        return cls(
            columns, options.source.stored_labels, bool(labels.label_separator), is_labelled, finds_objects
        )


@dataclass(frozen=True)
class _WithPaired(SourceOptions):
    """`--paired` is about files, and about the columns of a packed input too."""

    paired: tuple[tuple[str, str], ...] = ()
    names_files: bool = False
    declines_masks: bool = False


def paired_wishes(options: SourceOptions) -> dict[str, str] | None:
    """The column that `--paired` gives for each name, or None without that flag."""
    given = options.paired if isinstance(options, _WithPaired) else ()
    return {name: title for name, title in given if name} if given else None


def mask_wish(options: Options) -> str | None:
    """The column of masks that the flags name. `--masks none` is about columns too."""
    return options.source.mask_feature or (NONE if (None, NONE) in options.annotations.masks else None)


def declines_masks(options: SourceOptions) -> bool:
    """Whether `--masks none` is the only flag about masks, so that their files are samples."""
    return isinstance(options, _WithPaired) and options.declines_masks


def names_files(options: SourceOptions) -> bool:
    """Whether a flag says what some files are: --annotations, --masks, --paired or --exclude."""
    return bool(options.exclude) or (isinstance(options, _WithPaired) and options.names_files)


def source_options(options: Options) -> SourceOptions:
    """The options for opening an input, in which all the words for a role have its column."""
    source, labels, parts = options.source, options.labels, options.annotations
    are_named = bool({*parts.annotations} - {NONE} or parts.masks or parts.paired)
    image = source.image_feature or source.image_dataset
    label = source.label_feature or source.label_dataset or labels.label_column
    key = source.key_feature or (None if labels.label_file else labels.path_column)
    return replace(
        _WithPaired(**vars(source), paired=parts.paired, names_files=are_named),
        mask_feature=mask_wish(options),
        declines_masks=mask_wish(options) != source.mask_feature,
        image_feature=image,
        image_dataset=image,
        label_feature=label,
        label_dataset=label,
        key_feature=key,
    )


def require_columns(options: Options, tables: Mapping[str, Sequence[str]]) -> None:
    """Refuses a flag that names no column. `tables` has the titles of each table by its name."""
    titles = [title for found in tables.values() for title in found]
    for flag in (flag for role, flags in FLAGS.items() if role != "image" for flag in flags):
        for name in _names(options, flag):
            if name in (NONE, ALL) or any(named(name, found) for found in tables.values()):
                continue
            if flag == "keep_columns" and name in SIDES:
                continue
            if not titles:
                is_tag = flag != "keep_columns" and name[:1].isupper()
                hint = " A DICOM tag is a column once --keep_columns names it." * is_tag
                raise UsageError(
                    f"--{flag} {name}: the input has no columns, and no --label_file is given.{hint}"
                )
            hint = suggestion(name, titles) or f" There are: {first_of(titles, 12)}."
            raise UsageError(f"--{flag} {name}: there is no such column in {' or '.join(tables)}.{hint}")


def _names(options: Options, flag: str) -> Sequence[str]:
    value = (vars(options.source) | vars(options.labels))[flag] or ()
    return [value] if isinstance(value, str) else value
