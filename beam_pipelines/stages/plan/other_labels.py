"""Classes for the samples to which no column of labels gives one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from beam_pipelines.job.inputs import Input
from beam_pipelines.options.labels import LabelOptions
from beam_pipelines.stages.plan.census import Census, Coded
from beam_pipelines.stages.plan.folder_labels import tidy_folders
from beam_pipelines.stages.plan.listed import Listed
from beam_pipelines.tables.cells import as_label
from beam_pipelines.wording import first_of


def own_classes(census: Census, splits: Coded, inputs: Sequence[Input], options: LabelOptions) -> Coded:
    """The label that each sample has from its source."""
    values = tidy_folders(census.labels, splits, inputs, options.label_depth)
    return Coded(census.labels.codes, [as_label(own) if isinstance(own, str) else own for _, own in values])


def label_by_one_hot(listed: Listed, own: Coded, options: LabelOptions) -> None:
    """Where nothing else gives classes, and each row has a single 1 among zeros. They stay attributes too."""
    names, numbers = listed.attribute_names, listed.attributes
    if (
        listed.labels
        or numbers is None
        or len(names) < 2
        or options.label_column
        or options.attribute_columns
    ):
        return
    has_row = ~np.isnan(numbers).all(axis=1)
    if "[" in names[0] or len(_among(own, has_row)) > 1 or not has_row.any():
        return
    ones = numbers == 1
    if np.all(((ones | (numbers == 0)).all(axis=1) & (ones.sum(axis=1) == 1))[has_row]):
        listed.labels = Coded(np.where(has_row, ones.argmax(axis=1) + 1, 0), [None, *names])
        listed.notices.append(
            f"Each row has a 1 in just one of {first_of(names, 3)}, so they are the classes. "
            "--label_column none leaves them attributes only."
        )


def label_by_folders(
    listed: Listed, own: Coded, splits: Coded, inputs: Sequence[Input], *, asked: bool
) -> None:
    """A split that no table labels keeps its folders' classes, if they are the table's, as in Tiny ImageNet.

    The labels of a table that was not `asked` for give way to class folders altogether.
    """
    if listed.labels is None:
        return
    labelled, known = listed.labels.codes != 0, set(listed.labels.values) - {None}
    if not asked and listed.label_rule is None and len(_among(own, labelled)) > 1:
        listed.labels = None
        listed.notices.append("The classes are the folders. To take the table's, give it as --label_file.")
        return
    # A table whose own images lie in class folders is there to choose among them.
    chooses, named = bool(known & _among(own, labelled)), {found.split for found in inputs}
    for code, name in enumerate(splits.values):
        inside = splits.codes == code
        if labelled[inside].any() or not known & _among(own, inside) or (chooses and name not in named):
            continue
        listed.labels = _filled(listed.labels, own, inside)
        if listed.label_rule and listed.label_rule in listed.unlisted:
            listed.unlisted[listed.label_rule] &= ~inside
        listed.notices.append(f"No table labels the split {name}, so it keeps the classes of its folders.")


def _among(own: Coded, rows: np.ndarray) -> set[int | str]:
    return {own.values[code] for code in np.unique(own.codes[rows]).tolist()} - {None}


def _filled(labels: Coded, own: Coded, rows: np.ndarray) -> Coded:
    codes = {value: code for code, value in enumerate(labels.values)}
    for value in sorted(_among(own, rows), key=str):
        codes.setdefault(value, len(codes))
    theirs = np.array([codes.get(value, 0) for value in own.values], np.uint32)[own.codes]
    return Coded(np.where(rows, theirs, labels.codes), list(codes))
