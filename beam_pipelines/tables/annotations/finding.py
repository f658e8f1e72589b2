"""Finding the annotations, masks and paired images of all inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from beam_pipelines.options import Options
from beam_pipelines.options.labels import NONE, LabelOptions
from beam_pipelines.sources.base import Source
from beam_pipelines.storage.tree import Patterns
from beam_pipelines.tables.annotations.base import Found
from beam_pipelines.tables.annotations.choice import choose, refuse_unread, voc_lists
from beam_pipelines.tables.annotations.partners import Partners, choose_partners, named_parts
from beam_pipelines.tables.annotations.parts import below, look, wanted_in, with_parts
from beam_pipelines.tables.parts.links import Link
from beam_pipelines.tables.parts.sets import Survey, namesakes


class Searched(NamedTuple):
    """An input."""

    source: Source
    split: str | None
    is_pattern: bool
    """A glob says which files are meant, so nothing is looked for in it."""


def find_annotations(
    inputs: Sequence[Searched], descriptions: Sequence[str], options: Options
) -> list[tuple[Source, tuple[Found, ...]]]:
    """Each input's source, less the files that are no samples, and what there is about its images."""
    labels, wanted = options.labels, options.annotations
    infer = not (labels.label_file or labels.label_regex or labels.label_depth or labels.no_labels)
    is_off = NONE in wanted.annotations
    seen = [[] if is_off or one.is_pattern else look(one.source, options.source.exclude) for one in inputs]
    trees = [tree for one in inputs if not one.is_pattern and (tree := one.source.tree)]
    notes = choose([one for some in seen for one in some], trees, descriptions, wanted, infer)
    partners = _partners(inputs, notes, options)
    masked = [link.one.tree.locate(link.one.folder) for link in partners.links if partners.chosen]
    if lists := list(voc_lists(notes, masked)):
        notes = [one for one in notes if one.format != "list"]
    chosen = list(dict.fromkeys([*notes, *partners.chosen, *lists]))
    for one, its in zip(inputs, seen, strict=True):
        if infer and not wanted.annotations and not one.source.label_files:
            refuse_unread(its, chosen)
    homes = {one: _home(one, inputs) for one in chosen if one.format != "images"}
    return [
        (
            with_parts(one.source, chosen, its, partners, options),
            tuple(found for found in homes if homes[found] == number),
        )
        for number, (one, its) in enumerate(zip(inputs, seen, strict=True))
    ]


def _partners(inputs: Sequence[Searched], notes: Sequence[Found], options: Options) -> Partners:
    labels, wanted = options.labels, options.annotations
    roots = [(one.split, tree) for one in inputs if (tree := one.source.tree)]
    annotated = [one.images for one in notes if one.images and one.format != "list"]
    bare = [tree.root for _, tree in roots if all(below(tree, home) is None for home in annotated)]
    surveys = [
        Survey(tree, wanted_in(one.source, options.source.exclude))
        for one in inputs
        # A table that lists the images leaves the other files out.
        if (tree := one.source.tree)
        and not one.is_pattern
        and (wanted.masks or wanted.paired or not (labels.label_file or one.source.label_files))
    ]
    sources = {tree.root: one.source for one in inputs if (tree := one.source.tree)}
    return choose_partners(
        surveys,
        named_parts(wanted, roots, [column.name for one in inputs for column in one.source.schema]),
        wanted,
        may_be_samples=Patterns([*annotated, *bare]).__contains__,
        # Few of VOC's images have a mask, and the others would be left out.
        wants_masks=NONE not in wanted.annotations and not any(one.format == "voc" for one in notes),
        wants_pairs=lambda link: (
            not (
                labels.label_file
                or annotated
                or _are_told_apart(link, sources[link.survey.tree.root], labels)
            )
        ),
    )


def _are_told_apart(link: Link, source: Source, labels: LabelOptions) -> bool:
    """Whether --label_regex or --label_depth gives no two namesakes of these sets the same label."""

    def label_of(path: str) -> object:
        key = source.key_of(below(link.survey.tree, path) or "")
        if labels.label_regex:
            return labels.pattern_reader()(key)
        return key.split("/")[source.has_splits : -1][: labels.label_depth]

    if not (labels.label_regex or labels.label_depth):
        return False
    given = (map(label_of, two) for two in namesakes(link.one, link.other))
    return all(ours is None or ours != theirs for ours, theirs in given)


def _home(found: Found, inputs: Sequence[Searched]) -> int:
    """The first input also gets what may be about any."""
    path = found.images or (found.path if found.format == "list" else None)
    trees = (one.source.tree for one in inputs)
    return next((at for at, tree in enumerate(trees) if path and tree and below(tree, path) is not None), 0)
