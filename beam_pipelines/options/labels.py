"""Flags that say where labels come from."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from beam_pipelines.errors import UsageError
from beam_pipelines.options.flags import flag, listed, whole_number
from beam_pipelines.options.run import parse_path

NONE = "none"
"""As a column: the file has none for this purpose."""
ALL = "all"


def _pattern(value: Any) -> str:
    try:
        pattern = re.compile(value)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if pattern.groups != 1 and "label" not in pattern.groupindex:
        raise ValueError("put the label, and nothing else, in parentheses, or name its group (?P<label>...)")
    return str(pattern.pattern)


def _columns(value: Any) -> tuple[str, ...]:
    return tuple(listed(value))


def _ten_columns(value: Any) -> tuple[str, ...]:
    if len(_columns(value)) != 10:
        raise ValueError("expected ten columns: x and y of each eye, the nose and each corner of the mouth")
    return _columns(value)


def _split_names(value: Any) -> tuple[tuple[str, str], ...]:
    items = value.items() if isinstance(value, Mapping) else (item.split("=") for item in listed(value))
    pairs = [tuple(str(part).strip() for part in item) for item in items]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ValueError("expected values with their splits, such as 1=train,2=test")
    return tuple((pair[0], pair[1]) for pair in pairs)


def _twins(value: Any) -> tuple[tuple[str, str], ...]:
    try:
        return () if value == NONE else _split_names(value)
    except ValueError:
        raise ValueError("expected pairs of keypoints, such as 0=1,3=4, or none") from None


def _delimiter(value: Any) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, str(value))
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("expected one character, tab or space")
    return delimiter


def _separator(value: Any) -> str:
    if not value:
        raise ValueError("expected some characters, such as | or ;, or space")
    return " " if value == "space" else str(value)


@dataclass(frozen=True)
class LabelOptions:
    """Labels"""

    label_file: tuple[str, ...] = flag(
        (),
        "A table of labels, splits, captions or other columns: CSV, TSV, text, .lst, JSON, Parquet, .xlsx, "
        ".mat or .npy. Repeatable.",
        parse=parse_path,
        metavar="FILE",
        repeat=True,
        shapes_output=False,  # Label files are fingerprinted with the scan, by name, size and time.
    )
    path_column: str | None = flag(
        None, "The column that names the image, by title or number; none takes the rows in order."
    )
    label_column: str | None = flag(None, "The column of labels, or none.")
    split_column: str | None = flag(None, "The column of splits, or none.")
    split_names: tuple[tuple[str, str], ...] = flag(
        (),
        "What each value in the column of splits stands for.",
        parse=_split_names,
        spell=dict,
        metavar="VALUE=SPLIT,...",
    )
    attribute_columns: tuple[str, ...] = flag(
        (),
        "The columns to keep as attributes, or none (default: all other numbers).",
        parse=_columns,
        metavar="A,B",
    )
    landmark_columns: tuple[str, ...] = flag(
        (), "The ten columns of five landmarks.", parse=_ten_columns, metavar="X1,Y1,..."
    )
    keypoint_columns: tuple[str, ...] = flag(
        (),
        "The x and y of each keypoint in turn, all, or none (default: those with titles such as nose_x).",
        parse=_columns,
        metavar="X,Y,...|all",
    )
    keypoint_twins: tuple[tuple[str, str], ...] | None = flag(
        None,
        "The keypoints that a flip swaps, by name or by number from 0, or none (default: as their names "
        "or flip_idx say).",
        parse=_twins,
        spell=lambda twins: ",".join(map("=".join, twins)) or NONE,
        metavar="A=B,...|none",
    )
    label_order: str | None = flag(
        None,
        "How rows without names meet the samples: in the input's order, where 10.png comes before 2.png "
        "(source), or by the numbers in their keys (numeric).",
        choices=("source", "numeric"),
    )
    label_delimiter: str | None = flag(
        None, "What separates cells, where detection is wrong.", parse=_delimiter, metavar="CHAR|tab|space"
    )
    label_regex: str | None = flag(
        None, "The part of the key in parentheses is the label.", parse=_pattern, metavar="REGEX"
    )
    class_file: str | None = flag(
        None,
        "The class names, one a line, in id order. Samples of other classes are filtered.",
        parse=parse_path,
        metavar="FILE",
        names_file=True,
    )
    class_map: str | None = flag(
        None,
        "A table of old and new names, for labels, tags, objects and masks. Equal new names merge, and a "
        "blank drops the class.",
        parse=parse_path,
        metavar="FILE",
        names_file=True,
    )
    no_labels: bool = flag(False, "Write no labels.")
    label_depth: int | None = flag(
        None, "Name a class after the first N folders of its path.", parse=whole_number(1), metavar="N"
    )
    overlapping_labels: str | None = flag(
        None,
        "When several inputs use the same integer labels: they mean the same classes (merge), or each "
        "input's follow those of the one before (offset).",
        choices=("merge", "offset"),
    )
    text_column: str | None = flag(
        None, "The column to store as text, or none (default: one titled text, caption or prompt)."
    )
    keep_columns: tuple[str, ...] = flag(
        (), "The columns to store under their own names, or all.", parse=_columns, metavar="A,B|all"
    )
    group_column: str | None = flag(
        None, "The column whose equal values never straddle splits or folds, or none. It is kept."
    )
    label_separator: str | None = flag(
        None,
        "What separates several classes in a cell of labels. They become attributes of 0 and 1.",
        parse=_separator,
        metavar="TEXT|space",
    )

    def pattern_reader(self) -> Callable[[str], str | None]:
        """From a key to the label that --label_regex finds in it."""
        regex = re.compile(self.label_regex or "")
        group = "label" if "label" in regex.groupindex else 1

        def label_of(key: str) -> str | None:
            found = regex.search(unicodedata.normalize("NFC", key))
            return (found and found[group]) or None

        return label_of

    def class_files(self) -> dict[str, str]:
        """The files about classes that are given, by their flags."""
        given = {"--class_file": self.class_file, "--class_map": self.class_map}
        return {name: path for name, path in given.items() if path}

    def __post_init__(self) -> None:
        if self.label_order and not self.label_file:
            raise UsageError("--label_order describes a --label_file, and none is given.")
        for name in ("label_regex", "label_column", "class_file", "label_separator"):
            if self.no_labels and getattr(self, name) not in (None, NONE):
                raise UsageError(f"--no_labels and --{name} contradict each other. Give only one.")
        if self.label_regex and self.label_column not in (None, NONE):
            raise UsageError("--label_regex and --label_column both give the labels. Give only one.")
        if self.label_separator and (self.label_regex or self.label_column == NONE):
            raise UsageError("--label_separator divides the cells of a --label_column, and there is none.")
        if self.label_separator and self.attribute_columns not in ((), (NONE,)):
            raise UsageError(
                "--label_separator and --attribute_columns both give the attributes. "
                "Store the numbers with --keep_columns instead."
            )
