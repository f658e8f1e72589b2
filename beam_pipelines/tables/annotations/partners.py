"""Which files are masks or paired images: those that flags name, or else those that leave no doubt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.annotations import AnnotationOptions
from beam_pipelines.options.labels import NONE
from beam_pipelines.questions import Choice, choice, question
from beam_pipelines.sources.archives.store import member_url, plain_path
from beam_pipelines.storage.tree import Patterns, Tree, is_within
from beam_pipelines.tables.annotations.base import Found
from beam_pipelines.tables.parts.links import Link, Verdict, find_links, settled
from beam_pipelines.tables.parts.names import MASK_WORDS, is_plain_name, words_in
from beam_pipelines.tables.parts.rivals import has_clearly_more, which_rival
from beam_pipelines.tables.parts.sets import FileSet, Survey, namesakes
from beam_pipelines.wording import first_of

_OF_OBJECTS = {"object", "objects", "inst", "instance", "instances"}
"""Masks that number the objects give way to masks of classes."""


class Partners(NamedTuple):
    chosen: list[Found]
    spare: list[Found]
    """Parts that are not used. They are no samples either."""
    links: list[Link]
    """From each set of samples to its parts."""
    surveys: Sequence[Survey]


def named_parts(
    options: AnnotationOptions, roots: Sequence[tuple[str | None, Tree]], columns: Collection[str]
) -> list[Found]:
    """What --masks and --paired name, less the inputs' own `columns`. `roots` has splits and trees."""
    given = [("masks", split, "", path) for split, path in options.masks]
    given += [("paired", None, name, path) for name, path in options.paired if roots or name not in columns]
    found = []
    for format, split, name, path in (each for each in given if each[3] != NONE):
        its = [tree for own, tree in roots if split and own == split]
        if "/" in path:
            some = [Found(format, member_url(path), its[0].root if len(its) == 1 else None, split, name=name)]
        else:
            trees = its or [tree for _, tree in roots]
            some = [Found(format, tree.locate(f"**/{path}"), tree.root, split, name=name) for tree in trees]
        if not (some := [one for one in some if any(one.nodes())]):
            raise UsageError(f"--{format} {path} names no image files. Give a folder, or a pattern of names.")
        found += some
    return found


def choose_partners(
    surveys: Sequence[Survey],
    named: Sequence[Found],
    options: AnnotationOptions,
    *,
    may_be_samples: Callable[[str], bool],
    wants_masks: bool,
    wants_pairs: Callable[[Link], bool],
) -> Partners:
    """The last two say whether such parts are taken, or asked about, without a flag."""
    extracted = [] if options.paired else [one for survey in surveys for one in _extracted(survey)]
    patterns = Patterns(storage.real_path(one.path) for one in (*named, *extracted))

    def is_named(files: FileSet) -> bool:
        return (
            storage.join(storage.real_path(files.tree.locate(files.folder)), storage.basename(files.example))
            in patterns
        )

    links = [link for survey in surveys for link in settled(list(find_links(survey, is_named)))]
    declined, doubtful = _declined(options), [Verdict.PAIRS, Verdict.LIKE_MASKS]
    declined += doubtful * (not any(wants_pairs(link) for link in links if link.verdict in doubtful))
    links = [link for link in links if link.verdict not in declined and may_be_samples(link.one.example)]
    # What is a mask in one split is no picture in another.
    of_parts = {link.kind for link in links if link.verdict != Verdict.PAIRS}
    links = [link for link in links if link.reversed().kind not in of_parts - {""}]
    parts = {link.other for link in links if link.verdict != Verdict.PAIRS}
    given, masks, pairs = (
        [link for link in links if link.verdict in verdicts and link.one not in parts]
        for verdicts in ([Verdict.NAMESAKES], [Verdict.MASKS, Verdict.LIKE_MASKS], [Verdict.PAIRS])
    )
    pairs = [link for link in pairs if link.other not in parts]
    _ask_about_fuller_sets(pairs, [*given, *masks])
    pairs = _from_the_images(pairs, bool(masks or given))
    spare_images = {link.other for link in pairs}
    given, masks = ([link for link in some if link.one not in spare_images] for some in (given, masks))
    taken = _undoubted(masks) if wants_masks and not options.masks else []
    spare = [*_found("masks", [link for link in masks if link not in taken]), *_found("paired", pairs)]
    extracted = [one for one in extracted if any(is_within(link.other.example, one.path) for link in given)]
    return Partners([*named, *extracted, *_found("masks", taken)], spare, [*given, *masks, *pairs], surveys)


def ask_about_parts(survey: Survey, options: AnnotationOptions, is_sample: Callable[[str], bool]) -> None:
    """Asks if an image and its part would both be samples, which `is_sample` tells by their paths."""
    links = settled(list(find_links(survey, lambda _: False)))
    links = [link for link in links if link.verdict not in _declined(options)]
    stored = [
        link for link in links if any(all(map(is_sample, two)) for two in namesakes(link.one, link.other))
    ]
    if masks := [link for link in stored if link.verdict != Verdict.PAIRS]:
        kinds = _by_kind(link for link in links if link.kind in _by_kind(masks))
        raise question(
            f"{plain_path(survey.tree.root)} has files in {_shown(masks[0].other)} that look like masks of "
            f"{_shown(masks[0].one)}, and would be stored as samples.",
            [
                *(choice(*flags_of(_found("masks", its))) for its in kinds.values()),
                _leaving_out(masks, "no masks are used"),
                choice("--masks", NONE, gives="each file is a sample"),
            ],
        )
    _from_the_images([link for link in links if link.kind in _by_kind(stored)], has_others=False)


def _declined(options: AnnotationOptions) -> list[Verdict]:
    declined = [Verdict.MASKS, Verdict.LIKE_MASKS] * ((None, NONE) in options.masks)
    return declined + [Verdict.PAIRS, Verdict.LIKE_MASKS] * (("", NONE) in options.paired)


def flags_of(found: Iterable[Found]) -> list[str]:
    """What names these parts on the command line."""
    values = (
        (one, plain_path(one.path).removeprefix(f"{plain_path(one.images or '')}/**/")) for one in found
    )
    flags = dict.fromkeys(
        (f"--{one.format}", f"{one.name}={value}" if one.name else value) for one, value in values
    )
    return [word for flag in flags for word in flag]


def _extracted(survey: Survey) -> list[Found]:
    """The folders `paired/NAME`, as `extract` writes them, say all that the flag would."""
    tree, names = survey.tree, survey.subfolders.get("paired", ())
    return [Found("paired", tree.locate(f"paired/{name}"), tree.root, name=name) for name in names]


def _by_kind(links: Iterable[Link]) -> dict[str, list[Link]]:
    kinds = defaultdict(list)
    for link in links:
        kinds[link.kind].append(link)
    return kinds


def _found(format: str, links: Sequence[Link]) -> list[Found]:
    """One for each kind, where a pattern can say in which splits and classes it lies."""
    alike: dict[tuple[object, ...], list[list[str]]] = defaultdict(list)
    for link in links:
        name = (link.kind or "target") if format == "paired" else ""
        root, ours, theirs = link.survey.tree.root, link.place().split("/"), link.one.example.split("/")
        if link.one.folder == link.other.folder and not link.other.pattern.startswith("*."):
            ours = [*root.split("/"), "**", link.other.pattern]
        own = tuple(None if at < len(theirs) and theirs[at] == part else part for at, part in enumerate(ours))
        alike[root, name, own].append(ours)
    return [
        Found(
            format,
            "/".join(names[0] if len(set(names)) == 1 else "*" for names in zip(*places, strict=True)),
            str(root),
            name=str(name),
        )
        for (root, name, _), places in alike.items()
    ]


def _ask_about_fuller_sets(pairs: Sequence[Link], parts: Sequence[Link]) -> None:
    """The name `images` does not settle the samples if other pictures have more of the parts."""
    served = {link.one: link.other for link in parts}
    uneven = [
        link
        for link in (*pairs, *(link.reversed() for link in pairs))
        if link.other in served and not (is_plain_name(link.kind) or link.other.pattern.startswith("*."))
        if has_clearly_more(
            min(map(link.survey.count, (link.other, served[link.other]))), link.survey.count(link.one)
        )
    ]
    if uneven:
        few, many = uneven[0].one, uneven[0].other
        places = {_shown(few): _places(link.reversed() for link in uneven), _shown(many): _places(uneven)}
        raise which_rival(places, _shown(served[many]))


def _from_the_images(pairs: Sequence[Link], has_others: bool) -> list[Link]:
    """Beside masks, the set called `images` is the samples. Otherwise nothing says which comes first."""
    mains = _by_main([*pairs, *(link.reversed() for link in pairs)])
    plain = [
        links for name, links in mains.items() if is_plain_name(name) or links[0].one.pattern.startswith("*.")
    ]
    spare = plain[0] if has_others and len(plain) == 1 else []
    settled_sets = {files for link in spare for files in (link.one, link.other)}
    if not (pairs := [link for link in pairs if link.one not in settled_sets]):
        return spare
    both = [*pairs, *(link.reversed() for link in pairs)]
    mains = _by_main(both)
    choices = [
        choice(*flags_of(_found("paired", links)), gives=f"{_shown(links[0].one)} is the image")
        for links in mains.values()
    ]
    like_masks = _by_kind(link for link in both if words_in(link.kind) & MASK_WORDS)
    choices += [choice(*flags_of(_found("masks", links))) for links in like_masks.values()]
    for name, links in mains.items():
        if links[0].one.pattern.startswith("*.") or is_plain_name(name):
            choices.append(_leaving_out(links, f"only {_shown(links[0].one)}"))
    sets = first_of([_shown(links[0].one) for links in mains.values()], 4)
    raise question(
        f"{sets} in {plain_path(pairs[0].survey.tree.root)} "
        "have the same names, so they may be several pictures of each sample.",
        [*choices, choice("--paired", NONE, gives="each file is a sample")],
    )


def _by_main(links: Sequence[Link]) -> dict[str, list[Link]]:
    """For each kind of set that could be the samples, the links to the others."""
    mains: dict[str, list[Link]] = defaultdict(list)
    for files in dict.fromkeys(link.one for link in links):
        its = [link for link in links if link.one is files]
        mains[max((link.reversed().kind for link in its), key=len)] += its
    return mains


def _undoubted(masks: Sequence[Link]) -> list[Link]:
    masks = [link for link in masks if not words_in(link.kind) & _OF_OBJECTS] or list(masks)
    kinds, shares = _by_kind(masks), defaultdict[FileSet, float](float)
    for link in masks:
        shares[link.one] += min(len(link.other.files) / len(link.one.files), 1)
    choices = [choice(*flags_of(_found("masks", links))) for links in kinds.values()]
    if any(_rivals(link, masks) for link in masks):
        sets = first_of([_shown(links[0].other) for links in kinds.values()], 4)
        problem = f"holds {len(kinds)} sets of masks: {sets}."
    elif masks and all(link.verdict == Verdict.LIKE_MASKS for link in masks):
        problem = f"has files in {_shown(masks[0].other)} that look like masks of {_shown(masks[0].one)}."
    elif masks and max(shares.values()) < 0.5:
        problem = f"has masks in {_shown(masks[0].other)} for few of its images."
        choices.append(_leaving_out(masks, "no masks are used"))
    else:
        return masks
    choices.append(choice("--masks", NONE, gives="each file is a sample"))
    raise question(f"{plain_path(masks[0].survey.tree.root)} {problem}", choices)


def _rivals(link: Link, masks: Sequence[Link]) -> list[Link]:
    """Those with other masks of the same images."""
    return [
        each
        for each in masks
        if each.one is link.one and each.kind != link.kind and namesakes(each.other, link.other)
    ]


def _places(links: Iterable[Link]) -> list[str]:
    return list(dict.fromkeys(link.other.pattern or f"./{link.home()}" for link in links))


def _leaving_out(links: Sequence[Link], gives: str) -> Choice:
    return choice(*(word for place in _places(links) for word in ("--exclude", place)), gives=gives)


def _shown(files: FileSet) -> str:
    return "/".join(filter(None, [files.folder, files.pattern])) or "the top folder"
