"""The usual places of annotations in a tree. Only a few folders are listed, and only in part."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.splits import USUAL_NAMES, same_split, split_in
from beam_pipelines.sources.trees.folder_rules import names_an_image
from beam_pipelines.storage.tree import Tree, is_within
from beam_pipelines.tables.annotations import boxes, coco, voc, yolo
from beam_pipelines.tables.annotations.base import GLANCING, Found
from beam_pipelines.tables.annotations.mask_folders import find_suffixes

_IMAGES = re.compile(r"(?i)(jpeg|png|.+[_ -])?(images?|imgs?)(_dir)?|data")
_NOTES = re.compile(r"(?i)(.+[_ -])?(annotations?|annots?|anns?|labels?|xmls?)(_dir)?")
_MASKS = re.compile(r"(?i).*masks?|SegmentationClass")
_SPLIT = re.compile(rf"(?i)({'|'.join(USUAL_NAMES)})[_ -]?(\d+|images?|set|data|masks?|labels?)?")
_LIKELY = (
    *("_annotations.coco.json", "_annotations.csv", "annotations.json", "annotations.csv", "data.yaml"),
    *("annotations", "labels", "masks", *yolo.CLASS_FILES),
)
_LISTED = 2000
_MOST_FOLDERS = 48
_FEW = 8


class FolderListing(NamedTuple):
    """Full paths."""

    files: list[str]
    folders: list[str]

    def ending(self, *extensions: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(extensions)]

    def images(self) -> list[str]:
        return [path for path in self.files if names_an_image(path)]

    def named(self, pattern: re.Pattern[str] | str) -> list[str]:
        return [path for path in self.folders if re.fullmatch(pattern, storage.basename(path))]


class Places:
    def __init__(self, tree: Tree) -> None:
        self.tree, self._listings = tree, dict[str, FolderListing]()

    def search(self) -> list[Found]:
        """All annotations whose images are in the tree too."""
        found, folders = list[Found](), self._folders()
        for folder in folders:
            here = self.listing(folder)
            for path in self._descriptions(folder):
                found += self._described(path)
            for images, notes in self._pairs(folder):
                if not any(one.path == notes and one.format == "yolo" for one in found):
                    found += self.for_each_image(notes, images)
            for path in [*here.ending(".json")[: 2 * _FEW], *here.ending(".csv")[:_FEW]]:
                found += self._for_many_images(path, folders)
        return list(dict.fromkeys(found))

    def listing(self, folder: str) -> FolderListing:
        if folder not in self._listings:
            try:
                nodes = self.tree.children(self._below_root(folder), _LISTED)
            except PermissionError:
                nodes = []
            kinds = {self.tree.locate(node.path): node.is_dir for node in nodes}
            if len(nodes) == _LISTED and not self.tree.pattern:
                likely = filter(storage.exists, (storage.join(folder, name) for name in _LIKELY))
                kinds |= {path: storage.is_dir(path) for path in likely}
            self._listings[folder] = FolderListing(
                *([p for p in kinds if kinds[p] == is_dir] for is_dir in (0, 1))
            )
        return self._listings[folder]

    def for_each_image(self, notes: str, images: str | None) -> Iterator[Found]:
        """What the folder `notes` holds about `images`, which may be the same folder."""
        held, split = self._some_files(notes, deep=notes != images), images and self._split(images)
        if any(voc.is_voc(head(path)) for path in held.ending(".xml")[:_FEW]):
            yield Found("voc", notes, images, split)
        texts = [path for path in held.ending(".txt") if storage.basename(path) not in yolo.CLASS_FILES]
        # An empty file is an image without objects, and those may be the most.
        heads = list(itertools.islice(filter(bytes.strip, map(head, texts[:200])), _FEW))
        if sum(map(yolo.is_yolo, heads)) * 2 > len(heads):
            yield Found("yolo", notes, images, split, self._class_file(notes))
        if images == notes:
            marked = {path for path in held.images() if path.endswith("_mask.png")}
            if marked and find_suffixes(marked, set(held.images()) - marked):
                yield Found("masks", storage.join(notes, "*_mask.png"), images, split)
        elif images and (masks := held.images()):
            is_named = any(map(_MASKS.fullmatch, self._below_root(notes).split("/")[-2:]))
            if (is_named or masks == held.ending(".png")) and find_suffixes(
                masks, self._some_files(images).images()
            ):
                yield Found("masks", notes, images, split)

    def _below_root(self, path: str) -> str:
        return path.removeprefix(self.tree.root).strip("/")

    def _folders(self) -> list[str]:
        """Those that may hold a dataset or a part of one, from the top down."""
        folders = [self.tree.root]
        for folder in folders:
            below = self.listing(folder).folders
            is_top = len(folders) == self._below_root(folder).count("/") + 2 or folder == self.tree.root
            if len(below) > (_FEW if is_top else 1):
                below = [path for path in below if _is_telling(storage.basename(path))]
            folders += below[: _MOST_FOLDERS - len(folders)]
        return folders

    def _some_files(self, folder: str, deep: bool = True) -> FolderListing:
        """Those of the first folder that has any."""
        here = self.listing(folder)
        while deep and here.folders and len(here.files) <= 2 and not here.ending(".xml"):
            here = self.listing(here.folders[0])
        return here

    def _split(self, folder: str) -> str | None:
        names = self._below_root(folder).split("/")[-2:]
        return next((named[1] for name in reversed(names) if (named := _SPLIT.fullmatch(name))), None)

    def _pairs(self, folder: str) -> Iterator[tuple[str, str]]:
        """Folders of images, each with one that may hold a file for each of them."""
        here = self.listing(folder)
        name = storage.basename(folder)
        is_plain = folder == self.tree.root or self.listing(storage.parent(folder)).folders == [folder]
        if here.images() and (
            is_plain or (name.isalpha() and _IMAGES.fullmatch(name)) or _SPLIT.fullmatch(name)
        ):
            yield folder, folder
        for images, notes in itertools.permutations(here.folders if len(here.folders) <= 3 * _FEW else (), 2):
            rest = notes.removeprefix(images).lstrip("_- ")  # As `train` and `trainannot`.
            if images in here.named(_SPLIT) and re.fullmatch(r"(?i)annot\w*|labels?|masks?", rest):
                yield images, notes
        beside = [*here.named(_NOTES), *here.named(_MASKS)]
        for images, notes in itertools.product(here.named(_IMAGES) or [folder], beside):
            if self._split(images) != self._split(notes):
                continue
            if splits := self.listing(images).named(_SPLIT):
                twins = ((path, storage.join(notes, storage.basename(path))) for path in splits)
                yield from (pair for pair in twins if pair[1] in self.listing(notes).folders)
            elif images != folder:
                yield images, notes

    def _descriptions(self, folder: str) -> list[str]:
        return [p for p in self.listing(folder).ending(*yolo.YAML)[:_FEW] if yolo.is_description(head(p))]

    def _class_file(self, folder: str) -> str | None:
        """The nearest file that names YOLO's classes, a `.yaml` before a list."""
        above = [folder]
        while above[-1] != self.tree.root:
            above.append(storage.parent(above[-1]))
        files = (path for one in above for path in self.listing(one).files)
        lists = (path for path in files if storage.basename(path) in yolo.CLASS_FILES)
        return next(itertools.chain(*map(self._descriptions, above), lists), None)

    def _described(self, path: str) -> Iterator[Found]:
        """A folder that the `.yaml` gives to two splits is in the one that its name says, or in the first."""
        seen = set()
        for split, places in yolo.describe(path, GLANCING).places.items():
            for place in filter(None, (self._resolve(storage.parent(path), one) for one in places)):
                if place in seen:
                    continue
                seen.add(place)
                if not storage.is_dir(place):
                    yield Found("list", place, None, split, path)
                    continue
                if (inner := storage.join(place, "images")) in self.listing(place).folders:
                    place = inner
                twin = re.sub(r"(.*)\bimages(?=/|$)", r"\1labels", self._below_root(place))
                notes = self.tree.locate(twin) if storage.is_dir(self.tree.locate(twin)) else place
                if notes != place or self._some_files(place).ending(".txt"):
                    yield Found("yolo", notes, place, self._split(place) or split, path)

    def _resolve(self, home: str, written: str) -> str | None:
        """The longest end that exists: paths start with a wrong `../`, or another machine's folders."""
        parts = [part for part in re.split(r"[\\/]", written) if part not in ("", ".", "..")]
        for start, base in itertools.product(range(len(parts)), (home, self.tree.root)):
            if start and _SPLIT.fullmatch(parts[start - 1]):
                break
            with contextlib.suppress(OSError, ValueError):
                if storage.exists(path := storage.join(base, *parts[start:])):
                    return path
        return None

    def _for_many_images(self, path: str, folders: list[str]) -> Iterator[Found]:
        """A COCO file or a table of boxes, with the nearest folder that has its images."""
        home, split = storage.parent(path), split_in(storage.basename(path))
        format, names = glance(path) or ("", [])
        split = split or self._split(home)

        def distance(folder: str) -> tuple[object, ...]:
            is_of_split = bool(split) and self._split(folder) is not None
            return not is_of_split, folder != home, not is_within(folder, storage.parent(home)), len(folder)

        allowed = [one for one in folders if not split or same_split(self._split(one) or split, split)]
        for flat, folder in itertools.product((False, True), sorted(allowed, key=distance) if names else ()):
            tried = (name.rpartition("/")[2] if flat else name for name in names)
            if any(self._has_image(folder, name) for name in tried):
                yield Found(format, path, folder, self._split(folder), flat=flat)
                return

    def _has_image(self, folder: str, name: str) -> bool:
        if name.startswith("/") or ".." in name.split("/") or "\0" in name or len(name.encode()) > 255:
            return False
        spellings = [name] if names_an_image(name) else [f"{name}.jpg", f"{name}.png"]
        return any(storage.exists(storage.join(folder, one)) for one in spellings)


def glance(path: str) -> tuple[str, list[str]] | None:
    """The format of a file about many images, and the names of a few. None if it is no such file."""
    start = head(path)
    if path.lower().endswith(".json") or start.lstrip().startswith(b"{"):
        return coco.glance(path) if start else None
    with contextlib.suppress(UsageError):
        return ("boxes", names) if start and (names := boxes.glance(path)) else None
    return None


def head(path: str) -> bytes:
    try:
        return storage.read_range(path, 0, min(storage.stat(path).size, 1 << 14))
    except (FileNotFoundError, PermissionError):
        return b""


def _is_telling(name: str) -> bool:
    return name.startswith("VOC") or any(kind.fullmatch(name) for kind in (_IMAGES, _NOTES, _SPLIT))
