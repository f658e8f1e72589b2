"""Which annotations a job uses: those that flags name, or else those that leave no doubt."""

from __future__ import annotations

import importlib.util
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.splits import split_in, splits_of_files
from beam_pipelines.options.annotations import AnnotationOptions
from beam_pipelines.options.labels import NONE
from beam_pipelines.questions import Choice, choice, question
from beam_pipelines.sources.archives.store import member_url, plain_path
from beam_pipelines.storage.tree import Tree, is_within
from beam_pipelines.tables.annotations.base import Found
from beam_pipelines.tables.annotations.declared import declared_by
from beam_pipelines.tables.annotations.formats import FORMATS, has_objects, recognise
from beam_pipelines.tables.annotations.places import Places, found_as, head
from beam_pipelines.tables.annotations.yolo import DESCRIPTIONS
from beam_pipelines.tables.parts.rivals import which_rival
from beam_pipelines.wording import first_of

_LESSER = re.compile("(?i)keypoint|stuff|panoptic|image_info")


def choose(
    seen: Sequence[Found],
    trees: Sequence[Tree],
    descriptions: Sequence[str],
    options: AnnotationOptions,
    infer: bool,
) -> list[Found]:
    """`seen` is what lies in the usual places of the inputs, whose trees are `trees`.

    `descriptions` were given as inputs.
    """
    if descriptions:
        declared = [one for path in descriptions for one in declared_by(path, None)]
        tops = [
            tree.root for tree in trees if any(is_within(one.images or "", tree.root) for one in declared)
        ]
        seen = [one for one in seen if not any(is_within(one.path, top) for top in tops)]
        if not infer or NONE in options.annotations:
            declared = [one._replace(format="images") if one.format == "yolo" else one for one in declared]
        return [
            *(_with_instances(declared) if options.instance_masks else declared),
            *choose(seen, trees, (), options, infer),
        ]
    if options.annotations:
        given = (path for path in options.annotations if path != NONE)
        notes = _with_splits([one for path in given for one in _named(member_url(path), seen, trees)])
    else:
        notes = _undoubted(seen) if infer else []
    _ask_about_rival_folders(notes, trees)
    return list(dict.fromkeys(_with_instances(notes) if options.instance_masks else notes))


def _ask_about_rival_folders(notes: Sequence[Found], trees: Sequence[Tree]) -> None:
    for rival, tree in itertools.product((one for one in notes if one.is_rival), trees):
        homes = (one.images for one in notes if one.path == rival.path and one.images)
        names = [home.removeprefix(tree.root).strip("/") for home in homes if is_within(home, tree.root)]
        if len(places := {name: [f"./{name}"] for name in names if name}) > 1:
            raise which_rival(places, shown(rival))


def refuse_unread(seen: Sequence[Found], chosen: Sequence[Found]) -> None:
    """Annotations that cannot be used stop the job, unless their images get others, or get masks."""
    for one in (one for one in seen if one.format == "unread"):
        home = one.images or storage.parent(storage.parent(one.path))
        folders = [each.images or home for each in chosen if each.format not in ("list", "images")]
        if not any(is_within(folder, home) or is_within(home, folder) for folder in folders):
            given = [choice("--annotations", plain_path(one.path))] * storage.is_dir(one.path)
            raise question(_why_unread(one), [*given, choice("--annotations", NONE, gives="only the images")])


def _why_unread(found: Found) -> str:
    return f"{plain_path(found.path)} looks like {found.name}"


def shown(found: Found) -> str:
    """What to give --annotations or --masks for it."""
    is_described = found.helper and found.helper.lower().endswith(DESCRIPTIONS)
    return plain_path(found.helper if found.helper and is_described else found.path)


def choice_of(found: Sequence[Found]) -> Choice:
    return choice(*(word for path in dict.fromkeys(map(shown, found)) for word in ("--annotations", path)))


def _undoubted(seen: Sequence[Found]) -> list[Found]:
    """Of COCO's kinds, `instances` goes before keypoints, and objects go before captions."""

    def rank(found: Found) -> int:
        return 2 if found.format == "captions" else bool(_LESSER.search(storage.basename(found.path)))

    declared, seen = _declared_first([one for one in seen if one.format != "unread"])
    best = min((rank(one) for one in seen if one.format != "list"), default=None)
    chosen = _with_splits([one for one in seen if rank(one) == best and one.format != "list"])
    # A `trainval.json` repeats the files beside it.
    in_splits = {(one.format, one.images) for one in chosen if one.split}
    chosen = [one for one in chosen if one.split or (one.format, one.images) not in in_splits]
    # Lists only fill in for splits that nothing else gives.
    lists = [
        one
        for one in seen
        if one.format == "list" and not any(each.split or each.format == "voc" for each in chosen)
    ]
    return [*declared, *_one_for_each_folder(chosen, declared), *lists]


def _declared_first(seen: Sequence[Found]) -> tuple[list[Found], list[Found]]:
    """What the outermost descriptions declare, and what lies outside their folders or adds to bare images."""
    homes = {one.helper: storage.parent(one.helper) for one in seen if one.is_declared and one.helper}
    outermost = {
        path: home
        for path, home in homes.items()
        if not any(is_within(home, other) for other in set(homes.values()) - {home})
    }
    for home in outermost.values():
        if len(rivals := [plain_path(path) for path in outermost if outermost[path] == home]) > 1:
            problem = f"{plain_path(home)} has several descriptions of a dataset."
            raise question(problem, [choice("--annotations", path) for path in (*rivals, NONE)])
    declared = [one for one in seen if one.is_declared and one.helper in outermost]
    bare = {one.images: one.split for one in declared if one.format == "images"}
    # A description whose images were not found leaves the search its work.
    covered = {outermost[one.helper] for one in declared if one.images and one.helper}
    rest = [
        one._replace(split=bare.get(one.images, one.split))
        for one in seen
        if not one.is_declared
        and not (one.format == "list" and declared)
        and (one.images in bare or not any(is_within(one.images or one.path, home) for home in covered))
    ]
    return declared, rest


def _one_for_each_folder(seen: list[Found], declared: Sequence[Found]) -> list[Found]:
    """Asks where a folder has rivals. Each choice names the annotations of all other folders too."""
    by_folder = defaultdict(list)
    for one in seen:
        by_folder[storage.real_path(one.images or one.path)].append(one)
    sets = {images: _rival_sets(some) for images, some in by_folder.items()}
    if not (disputed := [images for images in sets if len(sets[images]) > 1]):
        return seen

    def with_its_like(chosen: list[Found]) -> Choice:
        def likeness(some: list[Found]) -> tuple[bool, float]:
            name, wanted = (storage.basename(each[0].path) for each in (some, chosen))
            return some[0].format == chosen[0].format, SequenceMatcher(None, name, wanted).ratio()

        others = (one for images in sets if images != disputed[0] for one in max(sets[images], key=likeness))
        return choice_of([*chosen, *others, *declared])

    paths = list(dict.fromkeys(map(shown, by_folder[disputed[0]])))
    raise question(
        f"The images in {plain_path(disputed[0])} have several sets of annotations: {first_of(paths)}.",
        [*map(with_its_like, sets[disputed[0]]), choice("--annotations", NONE)],
    )


def _rival_sets(found: list[Found]) -> list[list[Found]]:
    """The ways to annotate one folder. Files of one format, each for another split, go together."""
    formats = dict.fromkeys(one.format for one in found)
    if len(formats) == 1 and len({one.split for one in found}) == len(found):
        return [found]
    sets = ([one for one in found if one.format == format and one.split] for format in formats)
    whole = [some for some in sets if 1 < len(some) == len({one.split for one in some})]
    return [*whole, *([one] for one in found if not any(one in some for some in whole))]


def _with_splits(chosen: list[Found]) -> list[Found]:
    open_ones = [one for one in chosen if not one.split and one.format != "list" and not one.is_declared]
    names = [
        storage.basename(one.path if split_in(storage.basename(one.path)) else storage.parent(one.path))
        for one in open_ones
    ]
    splits = dict(zip(open_ones, splits_of_files(names), strict=True))
    return [one._replace(split=splits.get(one) or one.split) for one in chosen]


def _named(path: str, seen: Sequence[Found], trees: Sequence[Tree]) -> list[Found]:
    if not storage.exists(path):
        raise UsageError(f"--annotations {plain_path(path)} does not exist.")
    is_folder, is_yaml = storage.is_dir(path), path.lower().endswith(DESCRIPTIONS)

    def meant(among: Sequence[Found]) -> list[Found]:
        return [
            one
            for one in among
            if is_within(one.path, path) or one.helper == path
            if not (is_folder and one.format == "unread" and one.path == path)
            if one.images is None or any(is_within(one.images, tree.root) for tree in trees)
        ]

    found = meant(seen)
    if not found and is_yaml:
        found = meant([one for tree in trees for one in declared_by(path, tree.root)])
        found = found if any(one.images for one in found) else []
    if not found and (is_folder or is_yaml):
        found = meant(Places(Tree(path)).search()) if is_folder else []
        found = found or meant(Places(Tree(storage.parent(path))).search())
    if not found and is_folder:
        found = list(Places(Tree(path)).for_each_image(path, None))
    if not is_folder and not is_yaml and all(one.format == "unread" for one in found):
        known = recognise(path, head(path), is_named=True)
        found = [found_as(known[0], path)] if known else []
        if found and found[0].extension:
            raise UsageError(f"--annotations {plain_path(path)} is about one image. Give its folder.")
    if found and all(one.format == "unread" for one in found):
        raise UsageError(_why_unread(found[0]))
    if found:
        return _undoubted(found)
    if is_yaml:
        fault = "names no folder of images in the input that has YOLO's labels. Check its `train` and --input"
    elif is_folder:
        fault = (
            "holds no annotations about the input. Name a file for all images itself; for masks, give --masks"
        )
    else:
        fault = (
            "is neither COCO's JSON (with `images` and `annotations`), CVAT's XML, VIA's, nor a table of "
            "boxes (with columns such as filename, class, xmin, ymin, xmax, ymax)"
        )
    raise UsageError(f"--annotations {plain_path(path)} {fault}.")


def _with_instances(notes: list[Found]) -> list[Found]:
    def settled(found: Found) -> Found:
        numbered = storage.join(storage.parent(found.path), "SegmentationObject")
        if found.format == "voc" and storage.is_dir(numbered):
            return found._replace(helper=numbered)
        if has_objects(found.format) and not FORMATS[found.format].has_outlines:
            raise UsageError(f"--instance_masks: {shown(found)} has boxes, but no outlines. Drop the flag.")
        if has_objects(found.format) and not importlib.util.find_spec("pycocotools"):
            raise UsageError("--instance_masks needs pycocotools: pip install 'beam-pipelines[coco]'")
        return found

    return list(map(settled, notes))


def voc_lists(chosen: Sequence[Found], masked: Sequence[str]) -> Iterator[Found]:
    """`masked` are the folders of images that have masks. `trainval.txt` only stands in for `train.txt`."""
    boxed = [one for one in chosen if one.format == "voc" and one.images and not one.split]
    for images in dict.fromkeys([*(one.images or "" for one in boxed), *masked]):
        home, has_masks = storage.parent(images), images in masked or any(one.helper for one in boxed)
        tasks = ("Segmentation", "Main", "") if has_masks else ("Main", "")
        for folder in (storage.join(home, "ImageSets", task).rstrip("/") for task in tasks):
            names = ("train", "val", "test", "trainval")
            paths = {name: storage.join(folder, f"{name}.txt") for name in names}
            lists = {
                name: path for name, path in paths.items() if storage.exists(path) and head(path).strip()
            }
            if both := lists.pop("trainval", None):
                lists.setdefault("train", both)
            yield from (Found("list", path, images, name) for name, path in lists.items())
            if lists:
                break
