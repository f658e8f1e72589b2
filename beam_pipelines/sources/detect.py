"""From a user's path to a source: which of the formats that it holds is meant."""

from __future__ import annotations

import copy
import importlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.splits import split_in
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.questions import choice, question, split_question
from beam_pipelines.sources.base import NoImagesError, Source
from beam_pipelines.sources.combined import CombinedSource
from beam_pipelines.sources.formats import FORMATS, FileStart, format_of
from beam_pipelines.sources.trees.contents import TreeSource
from beam_pipelines.sources.trees.folder import FolderSource, first_bytes, is_image
from beam_pipelines.sources.trees.folder_rules import pointer_fault
from beam_pipelines.storage.tree import Node, Tree, is_excluded
from beam_pipelines.wording import suggestion

FORMAT_NAMES = ("auto", "folder", "table", *FORMATS)

_PREVIEWS = 10
"""So many images beside a packed file are taken for illustrations, not for the dataset."""
_MOST_NODES = 20_000
_MOST_STRANGERS = 50
"""After so many files with one extension and no known format, the rest of them are judged by name."""


def open_source(path: str, options: SourceOptions, *, skip: Sequence[str] = ()) -> Source:
    """The source at `path`, an absolute file, folder or glob. Folders in `skip` are not entered.

    Looks at a bounded part of the input, however large. Raises UsageError if it cannot be used.
    """
    if options.input_format not in FORMAT_NAMES:
        hint = suggestion(options.input_format.lower(), FORMAT_NAMES)
        raise UsageError(
            f"--input_format {options.input_format} is not one of {', '.join(FORMAT_NAMES)}.{hint}"
        )
    try:
        source = _open(path, Tree.of(path, skip, options.exclude), options)
        if isinstance(source, TreeSource) and source.tree:  # A tar has so far shown only its first members.
            source.adopt(source.whole_contents())
        return exclude_keys(source, options)
    except PermissionError as error:
        raise UsageError(f"Cannot read {error.filename or path}: permission denied. Grant access.") from None


def exclude_keys(source: Source, options: SourceOptions) -> Source:
    """Makes --exclude apply to the samples that a source names. Half of a pair cannot be left out."""
    if options.exclude and source.keys_are_names and not source.paired:
        tree = source.found_in
        paths = [node.path for node in replace(tree, skip=(), exclude=()).glance()] if tree else []
        source = copy.copy(source)
        # A pattern that names one of the files was meant for those, and could match keys by chance.
        source.excluded_keys = [
            pattern for pattern in options.exclude if not any(is_excluded(path, [pattern]) for path in paths)
        ]
        source.heeded_flags = (*source.heeded_flags, "exclude")
    return source


def would_read(source: Source, tree: Tree, node: Node) -> bool:
    """Whether a file is of the kind that `source` was found as."""
    if source.found_as == "folder":
        return is_image(tree, node)
    if source.found_as == "table":
        return tree.locate(node.path) in source.files
    return format_of(_probe(tree, node), source.found_as) == source.found_as


def _found(source: Source, tree: Tree, format: str) -> Source:
    source.found_in, source.found_as = tree, format
    is_one_file = bool(tree.pattern) and storage.exists(tree.locate("/".join(tree.pattern)))
    if format in ("folder", "zip", "tar", "lmdb") or not is_one_file:
        source.heeded_flags = (*source.heeded_flags, "exclude")
    return source


def _open(path: str, tree: Tree, options: SourceOptions) -> Source:
    wanted = options.input_format
    if not tree.children(limit=1):
        raise NoImagesError(_nothing_at(path, tree))
    if wanted == "table":  # Tables are opened by a caller that has their readers.
        raise NoImagesError(f"{path} holds no table with a column of paths or web addresses.")
    if storage.exists(path) and not storage.is_dir(path):
        if storage.stat(path).size:
            _refuse_pointer(path)  # This also tells a forbidden file from an unknown one.
        if wanted in FORMATS:
            members = {storage.basename(path): _open_file(wanted, path, options)}
            return _found(_with_parts(members, wanted, tree, options).popitem()[1], tree, wanted)
    elif wanted in ("auto", "tfrecord") and not tree.pattern and (known := _described_folder(path, options)):
        return known

    found = _survey(tree, wanted, _MOST_NODES)
    has_images = bool(found.images)
    if wanted in FORMATS or (found.packed and len(found.images) <= _PREVIEWS):
        found = found if found.whole else _survey(tree, wanted, None)
    if wanted in FORMATS:
        if wanted not in found.packed:
            problem = f"{path} holds no {wanted} file. If one is there, name the file itself."
            raise question(problem, [choice("--input_format", "auto")])
        return _open_packed(tree, wanted, found.packed[wanted], options)

    only_previews = len(found.images) <= _PREVIEWS and not any("/" in node.path for node in found.images)
    packed = found.packed if wanted == "auto" else {}
    minor = {name: nodes for name, nodes in packed.items() if FORMATS[name].gives_way}
    usable, refusals = _open_each(tree, {name: packed[name] for name in packed if name not in minor}, options)
    if not usable and only_previews and all(isinstance(error, NoImagesError) for error in refusals):
        usable, more_refusals = _open_each(tree, minor, options)
        refusals, minor = refusals + more_refusals, {}
    if has_images and not (usable and only_previews):
        if all(pointer_fault(first_bytes(tree, node)) for node in found.images):
            _refuse_pointer(tree.locate(found.images[0].path))
        usable["folder"] = _found(FolderSource(tree, options.label_encoding), tree, "folder")
    if len(usable) > 1:
        problem = f"{path} holds images in more than one format."
        raise question(problem, [choice("--input_format", name) for name in usable])
    if not usable and refusals:
        raise min(refusals, key=lambda error: isinstance(error, NoImagesError))
    if not usable and found.whole:
        raise NoImagesError(
            f"{path} holds no images in a format that can be read ({', '.join(FORMAT_NAMES[1:])}). "
            "Check --input and --exclude, and unpack it if it is another kind of archive. Any dataset can "
            "also be given as a table with a column of its images' paths."
        )
    source = (
        usable.popitem()[1] if usable else _found(FolderSource(tree, options.label_encoding), tree, "folder")
    )
    notices = [_aside(error) for error in refusals if not isinstance(error, NoImagesError)]
    if has_images and not isinstance(source, FolderSource):
        notices.append(f"Left aside the loose images in {path}; --input_format folder reads them instead.")
    for name in sorted(minor.keys() & {"zip", "tar"}):
        notices.append(
            f"Left aside {tree.locate(minor[name][0].path)}; --input_format {name} reads such files."
        )
    source.notices = [*source.notices, *notices]
    return source


def _aside(error: UsageError) -> str:
    return f"Left aside: {split_question(str(error))[0]}"


def _described_folder(path: str, options: SourceOptions) -> Source | None:
    """A folder whose own metadata says what it holds."""
    from beam_pipelines.sources.tfrecords.folders import open_folder

    source = open_folder(path, options)
    for file in source.files if source and options.exclude else ():
        if is_excluded(file.removeprefix(f"{path}/"), options.exclude):
            raise UsageError(
                f"--exclude names {file}, but {path} is read as a whole. Exclude keys or a split, "
                "or give the shards that you want as a glob."
            )
    return source


@dataclass
class _Survey:
    images: list[Node] = field(default_factory=list)
    packed: dict[str, list[Node]] = field(default_factory=dict)
    whole: bool = True
    """False if there is more that was not looked at."""


def _survey(tree: Tree, wanted: str, limit: int | None) -> _Survey:
    """Sorts up to `limit` nodes by kind, and stops early among what is plainly a collection of images."""
    found, seen = _Survey(), 0
    strangers: Counter[str] = Counter()
    for node in itertools.islice(tree.glance(limit=limit), limit):
        seen += 1
        if node.is_dir:
            continue
        if is_image(tree, node):
            found.images.append(node)
            if limit and len(found.images) > _PREVIEWS and "/" in node.path:
                seen = limit
                break
            continue
        extension = os.path.splitext(node.path)[1]
        probe = _probe(tree, node) if strangers[extension] < _MOST_STRANGERS else FileStart(node.path)
        if name := format_of(probe, wanted):
            found.packed.setdefault(name, []).append(node)
        else:
            strangers[extension] += 1
    found.whole = seen != limit
    return found


def _probe(tree: Tree, node: Node) -> FileStart:
    try:
        return FileStart.of(tree.locate(node.path), tree.stat(node).size)
    except (FileNotFoundError, PermissionError):
        return FileStart(node.path)


def _open_each(
    tree: Tree, packed: dict[str, list[Node]], options: SourceOptions
) -> tuple[dict[str, Source], list[UsageError]]:
    """A source for each format that gives one, and why the others do not."""
    usable, refusals = {}, []
    for name, nodes in packed.items():
        try:
            usable[name] = _open_packed(tree, name, nodes, options)
        except storage.StoreError:
            raise
        except UsageError as error:
            refusals.append(error)
    return usable, refusals


def _open_packed(tree: Tree, format: str, nodes: Sequence[Node], options: SourceOptions) -> Source:
    if FORMATS[format].together:
        paths = {node.path: _checked(tree.locate(node.path)) for node in nodes}
        return _found(_opener(format)(paths, options), tree, format)
    members, strays = {}, {}
    compressed_copies = {f"{node.path}.gz" for node in nodes}
    for node in sorted(node for node in nodes if node.path not in compressed_copies):
        path = tree.locate(node.path)
        try:
            # A database is known by its folder.
            members[node.path.removesuffix("/data.mdb")] = _open_file(format, path, options)
        except NoImagesError as error:
            strays[path] = error
    if not members:
        raise next(iter(strays.values()))
    members = _with_parts(members, format, tree, options)
    source = CombinedSource(members) if len(members) > 1 else members.popitem()[1]
    if len(members) > 1 and _may_be_classes(list(members.values())):
        source.notices = [
            *source.notices,
            "The archives hold no class folders. If each is one class, give "
            "--label_regex '([^/.]+)[^/]*/[^/]*$'.",
        ]
    unused = (error for path, error in strays.items() if path not in source.files)
    source.notices = [*source.notices, *(_aside(error) for error in unused)]
    return _found(source, tree, format)


def _may_be_classes(archives: Sequence[Source]) -> bool:
    """As ImageNet's, and unlike numbered shards or one archive for each split."""
    names = [
        storage.basename(archive.files[0])
        for archive in archives
        if isinstance(archive, TreeSource) and archive.contents.is_flat
    ]
    are_parts = any(split_in(name) or re.search(r"(^|[-_.])\d+\.", name) for name in names)
    return len(names) == len(archives) and not are_parts


def _with_parts(
    members: dict[str, Source], format: str, tree: Tree, options: SourceOptions
) -> dict[str, Source]:
    """For WebDataset shards."""
    if format != "tar":
        return members
    from beam_pipelines.sources.archives.webdataset import lone_with_parts, with_parts

    is_glob = bool(tree.pattern) and not storage.exists(tree.locate("/".join(tree.pattern)))
    if not is_glob and len(members) == 1 and all(one.tree for one in members.values()):
        return {name: lone_with_parts(name, tar, options) for name, tar in members.items()}
    return dict(with_parts(members, options))


def _open_file(format: str, path: str, options: SourceOptions) -> Source:
    given = {storage.basename(path): _checked(path)} if FORMATS[format].together else _checked(path)
    return _opener(format)(given, options)


def _opener(format: str) -> Callable[[Any, SourceOptions], Source]:
    module, _, name = FORMATS[format].source.rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def _checked(path: str) -> str:
    if not storage.exists(path):
        raise UsageError(f"{path} is a broken link. Repair or remove it.")
    if not storage.stat(path).size:
        raise UsageError(f"{path} is empty. Copy or download it again.")
    _refuse_pointer(path)
    return path


def _refuse_pointer(path: str) -> None:
    if fault := pointer_fault(storage.read_range(path, 0, 64)):
        raise UsageError(f"{path} is {fault}.")


def _nothing_at(path: str, tree: Tree) -> str:
    if tree.exclude and Tree.of(path).children(limit=1):
        return f"--exclude leaves nothing of {path}."
    if storage.is_dir(path):
        return f"{path} holds no images: it is empty. Check --input."
    if tree.pattern:
        return f"Nothing matches {path}. Check --input."
    siblings = Tree(storage.parent(path)).children(limit=_MOST_NODES)
    hint = suggestion(storage.basename(path), (node.path for node in siblings))
    return f"{path} does not exist.{hint or ' Check --input.'}"
