"""WebDataset shards whose samples have several images, such as `7.jpg`, `7.mask.png` and `7.depth.png`."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import IMAGE, Column
from beam_pipelines.format.splits import split_in
from beam_pipelines.meaning.titles import titled
from beam_pipelines.meaning.wishes import declines_masks, names_files, paired_wishes
from beam_pipelines.options.labels import NONE
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.account import Account
from beam_pipelines.sources.archives.tar import TarSource
from beam_pipelines.sources.archives.tar_members import Gap, TarMember, list_members, walk
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.sources.streams import BrokenStreamError, noticing_damage, open_unpacked, read_exactly
from beam_pipelines.sources.trees import folder_rules
from beam_pipelines.wording import first_of
from transforms.annotations import MASK
from transforms.errors import BadImage
from transforms.sample import Sample

_GLANCE_MEMBERS = 64
_PROBED = 8
_PLAIN = ""

Group = dict[str, TarMember]
"""The images of one sample. `7.depth.png` is `depth`, and `7.jpg` has no name, or `jpg` beside `7.png`."""


def with_parts(shards: Mapping[str, Source], options: SourceOptions) -> Mapping[str, Source]:
    """The sources of tar files by their names, changed if their samples have several images."""
    tars = {name: source for name, source in shards.items() if isinstance(source, TarSource)}
    names_members = options.image_feature or (options.mask_feature and not declines_masks(options))
    is_declined = paired_wishes(options) == {} and not names_members
    if is_declined or len(tars) < len(shards) or not any(tar.has_namesakes for tar in tars.values()):
        return shards
    first = {name: _first_groups(tar.path) for name, tar in tars.items()}
    names = {name: _usual_names(groups) for name, groups in first.items()}
    if len(names[richest := max(names, key=lambda name: (len(names[name]), len(first[name])))]) < 2:
        return shards
    image, parts = _roles(tars[richest].path, first[richest], names[richest], options)
    is_unused = len(parts) + 1 < len(names[richest])
    if is_unused and declines_masks(options) and not (names_members or paired_wishes(options)):
        if not parts:
            return shards
        raise question(
            f"--masks none makes samples of the masks in {tars[richest].path}, but they would lack the "
            f"paired image {first_of(list(parts))}.",
            [
                choice("--mask_feature", NONE, gives="no masks are used"),
                choice("--paired", NONE, gives="each file is a sample"),
            ],
        )
    in_split: dict[str | None, set[str]] = defaultdict(set)
    for name, groups in first.items():
        in_split[split_in(name)].update(*groups)
    return {
        name: PartsSource(
            tar, image, {n: part for n, part in parts.items() if part in in_split[split_in(name)]}
        )
        for name, tar in tars.items()
    }


def lone_with_parts(name: str, tar: Source, options: SourceOptions) -> Source:
    """A tar that can be searched like a folder goes by the format only for its paired images, about which
    the search would ask, and only if it holds nothing but samples.
    """
    if not names_files(options):
        with contextlib.suppress(UsageError):  # The search may settle what the format leaves in doubt.
            shard = with_parts({name: tar}, options)[name]
            if isinstance(shard, PartsSource) and any(column.kind == IMAGE for column in shard.schema):
                members = [one for one in list_members(shard.path) if isinstance(one, TarMember)]
                if {_stem(one) for one in members} == {_stem(one) for one in members if one.is_image}:
                    return shard
    return tar


class PartsSource(TarSource):
    """`image` is the name of the main member, and `parts` has that of the member for each column."""

    def __init__(self, tar: TarSource, image: str, parts: dict[str, str]) -> None:
        vars(self).update(vars(tar))
        self.reads_anywhere = False  # `read` lists the archive, and only the last list is kept.
        self._image, self._parts = image, parts
        self.schema = [Column(name, "bytes" if name == MASK else IMAGE) for name in parts]
        self.heeded_flags = ("image_feature", "image_dataset", "mask_feature")

    @property
    def tree(self) -> None:
        return None

    def images_of(self, members: Sequence[TarMember | Gap], account: Account) -> dict[int, str]:
        mains = {}
        for group in _groups(members):
            # A sample without its main image goes by another, and becomes a reject when it is read.
            main = self._main(group) or next(iter(group.values()))
            mains[main.offset] = f"{_stem(main)}.{main.path.rpartition('.')[2]}"
            for name in group.keys() - self._parts.values():
                if group[name] is not main:
                    account.leave("further image of a sample", group[name].path)
        return mains

    def read(self, partition: int, entries: Sequence[Entry]) -> Iterator[Sample]:
        groups = _groups_by_offset(self.path, storage.stat(self.path))
        with open_unpacked(self.path) as stream:
            for entry in entries:
                try:
                    yield self._sample(entry.key, groups[entry.offset], stream)
                except BadImage as error:
                    yield Sample(entry.key).rejected(str(error))

    def _main(self, group: Group) -> TarMember | None:
        """Where `7.png` is missing beside `7.jpg`, the latter has no name."""
        plain = group.get(_PLAIN)
        return group.get(self._image) or (plain if plain and plain.path.endswith(f".{self._image}") else None)

    def _sample(self, key: str, group: Group, stream: IO[bytes]) -> Sample:
        if not (main := self._main(group)):
            raise BadImage("its sample has no main image")
        if lacking := [name for name, part in self._parts.items() if part not in group and name != MASK]:
            raise BadImage(f"it has no paired image {lacking[0]}")
        wanted = {name: group[part] for name, part in self._parts.items() if part in group}
        files = _read(stream, wanted | {_PLAIN: main})
        return Sample(key, files.pop(_PLAIN), columns=dict(files))


def _stem(member: TarMember) -> str:
    folder, slash, name = member.path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _groups(members: Iterable[TarMember | Gap]) -> Iterator[Group]:
    """As the format has it, neighbours whose names agree up to the first dot are one sample."""
    images = (member for member in members if isinstance(member, TarMember) and member.is_image)
    for stem, run in itertools.groupby(images, _stem):
        endings = {member.path[len(stem) + 1 :].lower(): member for member in run}
        names = Counter(ending.rpartition(".")[0] for ending in endings)
        yield {
            name if names[name := ending.rpartition(".")[0]] == 1 else ending: member
            for ending, member in endings.items()
        }


@functools.lru_cache(maxsize=1)
def _groups_by_offset(path: str, _state: storage.Stat) -> dict[int, Group]:
    return {member.offset: group for group in _groups(list_members(path)) for member in group.values()}


def _first_groups(path: str) -> list[Group]:
    members = list(itertools.islice(walk(path), _GLANCE_MEMBERS))
    groups = list(_groups(members))
    return groups[:-1] if len(members) == _GLANCE_MEMBERS else groups  # The last may go on.


def _usual_names(groups: Sequence[Group]) -> list[str]:
    """Those that most samples have. The numbers in `cat.1.jpg`, and those of objects' masks, are none."""
    counts = Counter(name for group in groups for name in group)
    is_telling = len(groups) > 1 or _PLAIN in counts
    usual = [name for name, count in counts.items() if is_telling and 2 * count > len(groups)]
    return [
        name
        for name in usual
        if re.fullmatch(r"([a-z][\w.-]*)?", name) and not re.fullmatch(r"mask\d+", name)
    ]


def _read(stream: IO[bytes], members: Mapping[str, TarMember]) -> dict[str, bytes]:
    """In the order of the file, since a compressed one cannot go back. Raises BadImage."""
    files = {}
    for name, member in sorted(members.items(), key=lambda item: item[1].offset):
        if fault := member.fault or folder_rules.size_fault(member.size):
            raise BadImage(f"{storage.basename(member.path)}: {fault}")
        try:
            with noticing_damage():
                stream.seek(member.offset)
            files[name] = read_exactly(stream, member.size)
        except BrokenStreamError as error:
            raise BadImage(f"the archive is damaged here: {error}") from None
    return files


def _roles(
    path: str, groups: Sequence[Group], names: Sequence[str], options: SourceOptions
) -> tuple[str, dict[str, str]]:
    """The main member, and the member for each column. They are judged as the columns of Parquet are."""
    from beam_pipelines.sources.parquet.files import Leaf
    from beam_pipelines.sources.parquet.pictures import find_paired, is_mask

    whole = next((group for group in groups if group.keys() >= set(names)), None)
    endings = {
        n: g[n].path[len(_stem(g[n])) :] for g in ([whole] if whole else groups) for n in names if n in g
    }

    def named(flag: str, given: str) -> str:
        """A flag may give a member's name, its whole ending, or a pattern."""
        for name, ending in endings.items():
            if given.lower() in (name, ending[1:].lower()) or (
                "*" in given and name and fnmatch.fnmatch(f"0{ending}", given)
            ):
                return name
        raise UsageError(
            f"{flag}: the images of a sample in {path} end in {first_of(list(endings.values()))}."
        )

    leaves = {name: Leaf(at, (name or endings[name][1:],), "bytes", 0) for at, name in enumerate(names)}
    with open_unpacked(path) as stream:
        rows = [_probed(stream, group) for group in groups[:_PROBED]]
    pictures = {leaf: [row.get(name) for row in rows] for name, leaf in leaves.items()}
    wishes = paired_wishes(options)
    parts = {name: named(f"--paired {name}={given}", given) for name, given in (wishes or {}).items()}
    masks = [
        n
        for n, leaf in leaves.items()
        if n not in parts.values() and any(pictures[leaf]) and is_mask(leaf, pictures[leaf])
    ]
    if options.mask_feature not in (None, NONE):
        parts[MASK] = named(f"--mask_feature {options.mask_feature}", options.mask_feature or "")
    elif len(masks) > 1 and not options.mask_feature:
        problem = f"The samples of {path} have several masks: {first_of(masks)}."
        raise question(problem, [choice("--mask_feature", name) for name in (*masks, NONE)])
    elif masks and not options.mask_feature:
        parts[MASK] = masks[0]
    photos = [name for name in names if name not in (*masks, *parts.values())]
    if options.image_feature:
        image = named(f"--image_feature {options.image_feature}", options.image_feature)
    elif len(likely := [n for n in photos if n == _PLAIN] or titled(photos, "image") or photos) == 1:
        image = likely[0]
    else:
        problem = f"In {path}, the main image of a sample could be {first_of(photos or names)}."
        choices = [choice("--image_feature", leaves[name]) for name in photos or names]
        raise question(problem, [*choices, choice("--paired", NONE, gives="each file is a sample")])
    if wishes is None:
        further = [leaves[name] for name in photos if name != image]
        may_be_masks = not (MASK in parts or options.mask_feature)
        paired = find_paired(path, pictures, leaves[image], further, may_be_masks=may_be_masks)
        parts |= {name: names[leaf.number] for name, leaf in paired.items()}
    return image, {name: part for name, part in parts.items() if part != image}


def _probed(stream: IO[bytes], group: Group) -> dict[str, bytes]:
    try:
        return _read(stream, group)
    except BadImage:
        return {}
