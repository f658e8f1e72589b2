"""From a user's path to a source of tables: which files are such tables, and which column names the image."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import IMAGE, Column
from beam_pipelines.format.forecast import Role
from beam_pipelines.format.shuffling import spaced
from beam_pipelines.format.splits import split_in, splits_of_files, words
from beam_pipelines.meaning.boxes import MASK_FILE, find_box_columns
from beam_pipelines.meaning.cells import BLANKS, is_address, is_image_name, is_prose
from beam_pipelines.meaning.roles import find_roles
from beam_pipelines.meaning.titles import named, titled
from beam_pipelines.meaning.wishes import Wishes, mask_wish
from beam_pipelines.options import Options
from beam_pipelines.options.labels import NONE
from beam_pipelines.questions import choice, question, split_question
from beam_pipelines.sources.base import NoImagesError, Source
from beam_pipelines.sources.fields import field_name
from beam_pipelines.sources.parquet.pictures import column_name
from beam_pipelines.sources.web.access import Access
from beam_pipelines.sources.web.addresses import origin_of, shown
from beam_pipelines.storage.tree import Tree
from beam_pipelines.tables.inputs.source import AddressesSource, Listing, PathsSource, hash_in, locate
from beam_pipelines.tables.opening import read_sheet
from beam_pipelines.tables.sheet import Reading, Sheet
from beam_pipelines.wording import first_of, printable, suggestion
from transforms.paired import PAIRED_FILE

_NAME = re.compile(r"\.((csv|tsv|txt|lst|list|json|jsonl|ndjson)(\.gz)?|parquet|xlsx)$", re.IGNORECASE)
_LEADS_OUT = re.compile(r"^[/\\]|:|\.\.[/\\]")
_NODES, _PREVIEWS = 256, 10
_HEAD_BYTES = 1 << 18
_FILES_TRIED, _ORIGINS, _MOST_STRAYS = 16, 8, 50


class NoTableError(NoImagesError):
    """A file that names no images at all."""


def open_tables(tree: Tree, options: Options) -> Source:
    """The tables of paths or of addresses in `tree`, as one source. Raises NoImagesError if it has none."""
    names = [node.path for node in tree.glance() if not node.is_dir]
    names = names if len(names) == 1 and tree.pattern else list(filter(_NAME.search, names))
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    wishes = Wishes.of(options)
    titles = [name for names in wishes.columns.values() for name in names if not name.isdecimal()]
    titles += filter(None, [options.source.hash_column])
    reading = Reading(options.source.label_encoding, options.labels.label_delimiter, titles)
    heads, strays = dict[str, _Head](), list[UsageError]()
    for name in names:
        try:
            heads[name] = _Head(tree.locate(name), reading, options)
        except NoImagesError as error:
            strays.append(error)
            if len(strays) >= _MOST_STRAYS and not heads:
                break
    # A table whose files are all missing would take its samples with it, unless the job stops.
    for stray in strays:
        if not isinstance(stray, NoTableError):
            raise stray
    if not heads:
        raise strays[0] if len(names) == 1 else NoTableError(f"{tree.root} holds no table of images.")
    first = next(iter(heads.values()))
    for other in (head for head in heads.values() if head.kind != first.kind):
        raise UsageError(
            f"{first.listing.path} and {other.listing.path} differ in their format, or in how they name "
            "their images. Give each as an --input of its own."
        )
    splits = splits_of_files(list(map(storage.basename, heads)))
    splits = splits if any(splits) else [split_in(name.rpartition("/")[0]) for name in heads]
    tables = [head.listing._replace(split=split) for head, split in zip(heads.values(), splits, strict=True)]
    source: Source = PathsSource(tables, reading, tree.root)
    source.heeded_flags = ("image_feature", "image_dataset", "hash_column", "stored_labels", "mask_feature")
    if first.is_web:
        origins = list(dict.fromkeys(origin for head in heads.values() for origin in head.origins))
        flags = options.source
        access = Access(
            flags.connections,
            flags.host_connections,
            flags.allow_private_hosts,
            stops_early=options.run.max_rejects.percent < 100,
            origins=tuple(origins[at] for at in spaced(len(origins), _ORIGINS)),
        )
        heeded = (*source.heeded_flags[:-1], "connections", "host_connections", "allow_private_hosts")
        source = AddressesSource(tables, reading, tree.root, access)
        source.heeded_flags = heeded
    source.heeded_flags = (*source.heeded_flags, "label_delimiter")
    source.has_text_cells, source.is_untitled = first.is_text, first.is_untitled
    taken = [
        title for table in tables for title in (table.image, table.key, table.hash, *table.files) if title
    ]
    source.declared = {"taken": list(map(field_name, dict.fromkeys(taken))), "text": first.captions}
    source.roles = first.roles
    if all(head.titles for head in heads.values()):
        source.all_columns = list(
            dict.fromkeys(field_name(t) for head in heads.values() for t in head.titles)
        )
    fields = dict.fromkeys(field for table in tables for field in table.files.values() if field != MASK_FILE)
    source.schema = [Column(field.removeprefix(PAIRED_FILE), IMAGE) for field in fields]
    if len(names) > 1 or not tree.pattern:
        source.found_in, source.found_as = tree, "table"
        source.heeded_flags = (*source.heeded_flags, "exclude")
    return source


def ask_about_previews(tree: Tree, options: Options) -> None:
    """A few images beside a long table of addresses may only illustrate it, as in a repository of the hub."""
    names = [node.path for node in itertools.islice(tree.glance(limit=_NODES), _NODES) if not node.is_dir]
    if sum(map(is_image_name, names)) > _PREVIEWS:
        return
    for name in itertools.islice(filter(_NAME.search, names), _FILES_TRIED):
        try:
            head = _Head(tree.locate(name), Reading(options.source.label_encoding), options)
        except UsageError:
            continue
        if head.is_web and head.rows > 10 * _PREVIEWS:
            problem = f"{tree.root} holds a few images, and {name} lists the addresses of many more."
            raise question(problem, [choice("--input_format", format) for format in ("table", "folder")])


class _Head:
    """What the first rows of one table show. It keeps none of them, as an input may have thousands."""

    def __init__(self, path: str, reading: Reading, options: Options) -> None:
        sheet = _first_rows(path, reading)
        cells = {
            title: [value.strip() for value in values if isinstance(value, str) and value not in BLANKS]
            for title, values in sheet.glance.columns.items()
        }
        flags, labels = options.source, options.labels
        given = (
            flags.image_feature or flags.image_dataset or (None if labels.label_file else labels.path_column)
        )
        wanted = [title] if (title := _named("--path_column", given, sheet)) else list(cells)
        web = [title for title in wanted if any(map(is_address, cells[title]))]
        local = [t for t in wanted if t not in web and _names_files(path, cells[t], bool(given))]
        if not given:
            web = [title for title in web if sum(map(is_address, cells[title])) * 2 >= len(cells[title])]
        # Beside addresses, only copies in the table's own folder count, and never what lies elsewhere.
        local = [t for t in local if not web or not (_is_mask(t) or any(map(_LEADS_OUT.search, cells[t])))]
        if not web and not local:
            raise _refusal(path, {title: cells[title] for title in wanted})
        if find_box_columns(sheet.titles) and options.annotations.annotations != (NONE,):
            raise question(
                f"{path} has a row for each box. Give the folder of its images as --input, and it as "
                "--annotations.",
                [choice("--annotations", NONE, gives="each row is a sample, and its box is only numbers")],
            )
        image = _image_column(path, [t for t in local if not _is_mask(t)] or local or web, cells)
        self.is_web, self.is_text, self.is_untitled = not local, sheet.is_text, sheet.is_untitled
        self.rows = sheet.rows.rows
        is_sparse = re.search(r"json[^/]*$", path, re.IGNORECASE)  # Later rows may have further members.
        self.titles = [] if is_sparse or _may_have_tags(sheet, image, options) else sheet.titles
        self.kind = self.is_web, sheet.is_text, sheet.is_untitled and image
        self.origins = list(dict.fromkeys(filter(None, map(origin_of, cells[image]))))[:_ORIGINS]
        for title in (storage.basename(title) for name, title in options.annotations.paired if name):
            if self.is_web and named(title, sheet.titles):
                raise UsageError(f"--paired: {path} has web addresses, and only one image a row is fetched.")
        files = {} if self.is_web else _further_files(sheet, cells, image, options)
        key = _named("--key_feature", flags.key_feature, sheet)
        if self.is_web and not flags.key_feature:
            glance = replace(sheet.glance, origin="packed file", stored=[image])
            key = find_roles(glance, Wishes(), ["key"]).one("key")
        hash = _named("--hash_column", flags.hash_column, sheet)
        if hash and not any(map(hash_in, cells[hash])):
            raise UsageError(
                f"--hash_column {hash}: {path} has no MD5, SHA-1, SHA-256 or SHA-512 hashes there."
            )
        self.listing = Listing(path, image, None if key == image else key, hash, files)
        others = [title for title in cells if title not in (image, key, hash, *files, *web)]
        captions = [title for title in others if _are_captions(cells[title], sheet.is_untitled)]
        self.captions = captions if len(captions) == 1 and not titled(others, "text") else []
        evidence = "a flag names it" if given else f"it holds {'addresses' if self.is_web else 'paths'}"
        self.roles = [Role("the input", "image", (image,), evidence)]
        named_so = (
            ("key", self.listing.key),
            ("hash", hash),
            *(("mask" if field == MASK_FILE else "paired", title) for title, field in files.items()),
        )
        self.roles += [Role("the input", role, (title,), "its title") for role, title in named_so if title]


def _first_rows(path: str, reading: Reading) -> Sheet:
    """A file that cannot be read is no table, unless its name or a flag promises one."""
    try:
        return read_sheet(path, replace(reading, most_bytes=_HEAD_BYTES, wide_lines=[]))
    except storage.StoreError:
        raise
    except UsageError as error:
        is_promised = (found := _NAME.search(path)) and found[2] not in ("txt", "json")
        if "has no rows" not in str(error) and (is_promised or (found and split_question(str(error))[1])):
            raise
        raise NoTableError(str(error)) from None


def _named(flag: str, name: str | None, sheet: Sheet) -> str | None:
    if name is None or name == NONE:
        return None
    if title := named(name, sheet.titles):
        return title
    if not any(
        is_address(str(v)) or is_image_name(str(v)) for vs in sheet.glance.columns.values() for v in vs
    ):
        raise NoTableError(f"{sheet.path} has no column {name}.")
    hint = suggestion(name, sheet.titles) or f" There are: {first_of(sheet.titles, 12)}."
    raise UsageError(f"{flag} {name}: there is no such column in {sheet.path}.{hint}")


def _names_files(table: str, cells: Sequence[str], is_given: bool) -> bool:
    """Whether any of a few cells is the path of a file. Without a flag, it must be named like an image."""
    cells = cells if is_given or _mostly_images(cells) else []
    paths = filter(None, (locate(table, cells[at]) for at in spaced(len(cells), _FILES_TRIED)))
    return any(storage.exists(path) and not storage.is_dir(path) for path in paths)


def _mostly_images(cells: Sequence[str]) -> bool:
    return sum(is_image_name(cell.partition("?")[0]) for cell in cells) * 2 > len(cells)


def _refusal(path: str, cells: dict[str, list[str]]) -> NoImagesError:
    for listed in filter(_mostly_images, cells.values()):
        return NoImagesError(
            f"{path} lists images, such as {printable(shown(listed[0]))}, that are not there. Paths start at "
            "the table's folder. If the images are elsewhere, give those as --input, and it as --label_file."
        )
    return NoTableError(f"{path} has no column of paths or web addresses.")


def _image_column(path: str, able: list[str], cells: dict[str, list[str]]) -> str:
    """Beside the image's address, a table often has those of its page, its licence and its thumbnail."""
    able = [title for title in able if _mostly_images(cells[title])] or able
    if len(usual := titled(able, "address") or able) == 1:
        return usual[0]
    raise question(
        f"{path}: the images could be in {first_of(usual)}.",
        [choice("--path_column", t, gives=f"such as {shown(cells[t][0])[:60]}") for t in usual[:8]],
    )


def _may_have_tags(sheet: Sheet, image: str, options: Options) -> bool:
    glance = replace(sheet.glance, origin="packed file", stored=[image])
    try:
        return bool(find_roles(glance, Wishes.of(options), ["label"]).one("tags"))
    except UsageError:
        return True


def _is_mask(title: str) -> bool:
    return any(word.lower() in ("mask", "segmentation") for word in words(title))


def _further_files(sheet: Sheet, cells: dict[str, list[str]], image: str, options: Options) -> dict[str, str]:
    """The columns of masks and paired images, each with its field. Titles tell only the former."""
    given, paired = mask_wish(options), options.annotations.paired
    files = {
        _named(f"--paired {name}:", storage.basename(title), sheet) or "": PAIRED_FILE + name
        for name, title in paired
        if name
    }
    free = [t for t in cells if t not in (image, *files) and _names_files(sheet.path, cells[t], False)]
    free = [title for title in free if cells[title] != cells[image]]
    masks = list(filter(None, [_named("--mask_feature", given, sheet)] if given else filter(_is_mask, free)))
    if len(masks) > 1:
        problem = f"{sheet.path} has masks in several columns: {first_of(masks)}."
        raise question(problem, [choice("--mask_feature", title) for title in (*masks, NONE)])
    if not paired and (free := [title for title in free if title not in masks and not _is_mask(title)]):
        pairs = [word for title in free for word in ("--paired", f"{column_name(title)}={title}")]
        choices = [choice(*pairs), *[choice("--mask_feature", free[0])] * (not given and not masks)]
        raise question(
            f"{sheet.path} names further images in {first_of(free)}.",
            [*choices, choice("--paired", NONE, gives="they are not stored")],
        )
    return files | dict.fromkeys(masks, MASK_FILE)


def _are_captions(cells: Sequence[str], is_untitled: bool) -> bool:
    """Without a title to go by, a few words that differ from row to row are a caption too."""
    are_phrases = sum(" " in cell for cell in cells) * 2 > len(cells)
    return is_prose(cells) or (is_untitled and are_phrases and len(set(cells)) > max(0.9 * len(cells), 2))
