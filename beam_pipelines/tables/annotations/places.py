"""The usual places of annotations in a tree. Only a few folders are listed, and only in part."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import spaced
from beam_pipelines.format.splits import same_split, split_in, split_of_folder, splits_of_files
from beam_pipelines.sources.trees.folder_rules import names_an_image
from beam_pipelines.storage.tree import Tree, is_within
from beam_pipelines.tables.annotations import yolo
from beam_pipelines.tables.annotations.base import GLANCING, Found, listed_name
from beam_pipelines.tables.annotations.declared import declared_by
from beam_pipelines.tables.annotations.formats import FORMATS, has_objects, recognise
from beam_pipelines.tables.files import read_lines
from beam_pipelines.tables.parts.names import MASK_WORDS, words_in
from beam_pipelines.tables.parts.rivals import has_clearly_more

_IMAGES = re.compile(r"(?i)(jpeg|png|.+[_ -])?(images?|imgs?)(_dir)?|image_0?2|data")
_NOTES = re.compile(
    r"(?i)(.+[_ -])?(annotations?|annots?|anns?|labels?|xmls?|jsons?|labelme)(_dir)?|label_0?2|labelTxt"
)
_LISTS = re.compile(r"(?i)(image_?)?(sets|splits?|lists?)|meta|index")
_RESULTS = re.compile(r"(?i)(^|/)(runs|results?|outputs?|pred\w*|detections?)(/|$)")
"""Where a model's guesses are kept."""
_LIKELY = (
    *("_annotations.coco.json", "_annotations.csv", "annotations.json", "annotations.csv", "data.yaml"),
    *("annotations.xml", "via_region_data.json", "via_export_json.json"),
    *("annotations", "labels", "obj.data", "train.txt", "val.txt", "test.txt", *yolo.CLASS_FILES),
)
_EXTENSIONS = (".xml", ".txt", ".json")
"""Those of files about one image."""
_LISTED = 2000
_MOST_FOLDERS = 48
_FEW = 8


@dataclass
class FolderListing:
    """Full paths."""

    files: list[str]
    folders: list[str]

    def ending(self, *extensions: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(extensions)]

    def about_many(self) -> list[str]:
        """A few files of each kind that may be about many images."""
        most = {".json": 2 * _FEW, ".csv": _FEW, ".xml": _FEW, ".ndjson": 1}
        return [path for extension in most for path in self.ending(extension)[: most[extension]]]

    def images(self) -> list[str]:
        return [path for path in self.files if names_an_image(path)]

    def has_namesakes(self) -> bool:
        """Whether a file that may be about one image has the name of one."""
        stems = {path.rpartition(".")[0] for path in self.ending(*_EXTENSIONS)}
        return any(path in stems or path.rpartition(".")[0] in stems for path in self.images())

    def named(self, pattern: re.Pattern[str] | str) -> list[str]:
        return [path for path in self.folders if re.fullmatch(pattern, storage.basename(path))]

    @functools.cached_property
    def splits(self) -> list[str]:
        return [path for path in self.folders if split_of_folder(storage.basename(path))]


class Places:
    def __init__(self, tree: Tree) -> None:
        self.tree, self._listings = tree, dict[str, FolderListing]()

    def search(self, beside: Sequence[str] = ()) -> list[Found]:
        """All annotations whose images are in the tree too. `beside` are files next to its archive."""
        found, folders = list[Found](), self._folders()
        for folder in folders:
            here = self.listing(folder)
            for path in self._descriptions(folder):
                found += (
                    one
                    for one in declared_by(path, self.tree.root)
                    if is_within(one.images or one.path, self.tree.root)
                )
            for images, notes in self._pairs(folder):
                if not any(one.path == notes and one.format == "yolo" for one in found):
                    found += self.for_each_image(notes, images)
            found += (one for path in here.about_many() for one in self._for_many_images(path, folders))
            found += self._split_lists(folder, folders)
        found += list(self._matched_by_names(folders, found))
        found += list(self._rivals(folders, found))
        for path in [] if any(one.images for one in found) else beside:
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
        is_above = notes == images and not self.listing(notes).images()
        held = self._annotated_class(notes) if is_above else self._some_files(notes, deep=notes != images)
        split = images and self._split(images)
        for extension in _EXTENSIONS:
            paths = [
                path for path in held.ending(extension) if storage.basename(path) not in yolo.CLASS_FILES
            ]
            # An empty file is an image without objects, and those may be the most.
            heads = itertools.islice(
                ((path, start) for path in paths[:200] if (start := head(path)).strip()), _FEW
            )
            files = {path: recognise(path, start, is_small=True) for path, start in heads}
            for known, count in Counter(files.values()).items():
                # Text has no mark of its format, so one file of numbers among captions proves nothing.
                if known and (extension != ".txt" or count * 2 > len(files)):
                    helper = self._class_file(notes) if known[0] == "yolo" else None
                    first = next(path for path in files if files[path] == known)
                    yield found_as(known[0], notes if FORMATS[known[0]].read else first)._replace(
                        images=images, split=split, helper=helper
                    )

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

    def _annotated_class(self, folder: str) -> FolderListing:
        """The first of a few folders below that has other files named like its images."""
        listings = map(self._some_files, self.listing(folder).folders[:_FEW])
        return next(filter(FolderListing.has_namesakes, listings), FolderListing([], []))

    def _split(self, folder: str) -> str | None:
        names = self._below_root(folder).split("/")[-2:]
        return next(filter(None, map(split_of_folder, reversed(names))), None)

    def _pairs(self, folder: str) -> Iterator[tuple[str, str]]:
        """Folders of images, each with one that may hold a file for each of them."""
        here = self.listing(folder)
        name = storage.basename(folder)
        is_plain = folder == self.tree.root or self.listing(storage.parent(folder)).folders == [folder]
        if here.images() and (
            is_plain or (name.isalpha() and _IMAGES.fullmatch(name)) or split_of_folder(name)
        ):
            yield folder, folder
        elif (is_plain or split_of_folder(name)) and len(here.folders) > 1:  # Each class may have a folder.
            are_classes = not any(_is_telling(storage.basename(path)) for path in here.folders)
            yield from [(folder, folder)] * bool(are_classes and self._annotated_class(folder).files)
        for images, notes in itertools.permutations(here.folders if len(here.folders) <= 3 * _FEW else (), 2):
            rest = notes.removeprefix(images).lstrip("_- ")  # As `train` and `trainannot`.
            if images in here.splits and re.fullmatch(r"(?i)annot\w*|labels?", rest):
                yield images, notes
        for images, notes in itertools.product(here.named(_IMAGES) or [folder], here.named(_NOTES)):
            if self._split(images) != self._split(notes):
                continue
            # ImageNet has one more folder on both sides.
            while (
                len(inner := self.listing(images).folders) == 1
                and not self.listing(images).splits
                and not self.listing(images).images()
            ):
                if (twin := storage.join(notes, storage.basename(inner[0]))) not in self.listing(
                    notes
                ).folders:
                    break
                images, notes = inner[0], twin
            if splits := self.listing(images).splits:
                twins = ((path, storage.join(notes, storage.basename(path))) for path in splits)
                yield from (pair for pair in twins if pair[1] in self.listing(notes).folders)
            elif images != folder:
                yield images, notes

    def _matched_by_names(self, folders: list[str], found: Sequence[Found]) -> Iterator[Found]:
        """Folders in no usual place, whose files are named after images that nothing else is about."""
        taken = {path for one in found for path in (one.images, one.path) if path}
        free = [folder for folder in folders if not any(is_within(folder, path) for path in taken)]
        for notes in free:
            paths = self.listing(notes).ending(*_EXTENSIONS)
            if not paths or self.listing(notes).images() or _RESULTS.search(self._below_root(notes)):
                continue
            stems = [_stem(paths[at]) for at in spaced(len(paths), _FEW)]
            for one in self.for_each_image(notes, None):
                counts = {
                    folder: sum(self._has_image(folder, stem) for stem in stems)
                    for folder in free
                    if not is_within(folder, notes) and self._split(notes) in (None, self._split(folder))
                }
                homes = [folder for folder in counts if counts[folder]]
                homes = [folder for folder in homes if _IMAGES.fullmatch(storage.basename(folder))] or homes
                if len(homes) == 1 and (one.format == "unread" or counts[homes[0]] * 2 > len(stems)):
                    yield one._replace(images=homes[0], split=self._split(homes[0]))
                elif homes and one.format != "unread":
                    why = f"{FORMATS[one.format].title}, but no one folder has their images."
                    yield Found("unread", notes, name=why)

    def _rivals(self, folders: list[str], found: Sequence[Found]) -> Iterator[Found]:
        """The same annotations again for each other folder that has clearly more of their images."""
        for one in found:
            if not (one.extension and one.images and self.listing(one.images).images()) or one.is_declared:
                continue
            paths = self.listing(one.path).ending(one.extension)
            stems = {_stem(paths[at]) for at in spaced(len(paths), 4 * _FEW)}
            if not has_clearly_more(len(stems), len(held := self._held(one.images, stems))):
                continue
            taken = {each.images for each in found}
            for folder in (each for each in folders if each not in taken and self._split(each) == one.split):
                name = self._below_root(folder)
                if _RESULTS.search(name) or words_in(name) & MASK_WORDS:
                    continue
                more = self._held(folder, stems)
                if held <= more and has_clearly_more(len(more), len(held)) and len(more) * 2 > len(stems):
                    yield one._replace(images=folder, is_rival=True)

    def _held(self, folder: str, stems: set[str]) -> set[str]:
        """Those that name an image in the folder, with or without its extension."""
        here = self.listing(folder)
        listed = {name for path in here.images() for name in (_stem(path), storage.basename(path))}
        is_partial = len(here.files) + len(here.folders) >= _LISTED
        return {stem for stem in stems if stem in listed or (is_partial and self._has_image(folder, stem))}

    def _descriptions(self, folder: str) -> list[str]:
        return [
            p for p in self.listing(folder).ending(*yolo.DESCRIPTIONS)[:_FEW] if yolo.is_description(head(p))
        ]

    def _class_file(self, folder: str) -> str | None:
        """The nearest file that names YOLO's classes, a `.yaml` before a list."""
        above = [folder]
        while above[-1] != self.tree.root:
            above.append(storage.parent(above[-1]))
        files = (path for one in above for path in self.listing(one).files)
        lists = (path for path in files if storage.basename(path) in yolo.CLASS_FILES)
        return next(itertools.chain(*map(self._descriptions, above), lists), None)

    def _split_lists(self, folder: str, folders: list[str]) -> list[Found]:
        """Files such as `train.txt` and `val.txt`, whose lines start with the name of an image."""
        here = self.listing(folder)
        for home in (folder, *here.named(_LISTS)):
            paths = [
                path
                for path in self.listing(home).ending(".txt", ".lst")
                if re.match("(?i)train|val|test", storage.basename(path))
            ]
            splits = splits_of_files([storage.basename(path) for path in paths[:_FEW]])
            lists = [
                Found("list", path, None, split, has_labels=listed_name(lines[0]) != lines[0])
                for path, split in zip(paths, splits, strict=False)
                if split and (lines := _first_lines(path))
            ]
            if len({one.split for one in lists}) == len(lists) > 1 and all(
                self._lists_images(one.path, folders) for one in lists
            ):
                return lists
        return []

    def _lists_images(self, path: str, folders: list[str]) -> bool:
        names = (listed_name(line).replace("\\", "/").split("/") for line in _first_lines(path))
        ends = ("/".join(parts[-depth:]) for parts in names for depth in (len(parts), 3, 2, 1))
        return any(self._has_image(folder, end) for end in ends for folder in folders)

    def _for_many_images(self, path: str, folders: list[str]) -> Iterator[Found]:
        """A file such as COCO's, with the nearest folder that has its images."""
        home, split = storage.parent(path), split_in(storage.basename(path))
        format, names = recognise(path, head(path)) or ("", ())
        if not format or Found(format, path).extension:
            return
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
        if not FORMATS[format].read:
            yield found_as(format, path)
        elif has_objects(format):
            example = f", such as {names[0]}," if names else ""
            why = f"{FORMATS[format].title}, but its images{example} were not found."
            why += " If they are in the input, give it as --annotations."
            yield Found("unread", path, name=why)

    def _has_image(self, folder: str, name: str) -> bool:
        if name.startswith("/") or ".." in name.split("/") or "\0" in name or len(name.encode()) > 255:
            return False
        spellings = [name] if names_an_image(name) else [f"{name}.jpg", f"{name}.png"]
        return any(storage.exists(storage.join(folder, one)) for one in spellings)


def found_as(format: str, path: str) -> Found:
    if FORMATS[format].read:
        return Found(format, path)
    why = f"{FORMATS[format].title}, which is not read. Export the annotations as COCO, VOC or YOLO."
    return Found("unread", path, name=why)


def head(path: str) -> bytes:
    try:
        return storage.read_range(path, 0, min(storage.stat(path).size, 1 << 14))
    except (FileNotFoundError, PermissionError):
        return b""


def _stem(path: str) -> str:
    return storage.basename(path).rpartition(".")[0]


def _first_lines(path: str) -> list[str]:
    with contextlib.suppress(UsageError):
        return list(itertools.islice(read_lines(path, GLANCING), 3))
    return []


def _is_telling(name: str) -> bool:
    return name.startswith("VOC") or any(
        [_IMAGES.fullmatch(name), _NOTES.fullmatch(name), split_of_folder(name)]
    )
