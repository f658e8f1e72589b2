"""The contact sheet of a finished dataset."""

from __future__ import annotations

from PIL import Image

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.record import Record
from beam_pipelines.format.shuffling import spaced
from beam_pipelines.inspection.pictures import decoded, thumbnail
from beam_pipelines.inspection.records import Records, class_name
from beam_pipelines.inspection.sheet import Card, Tile, draw_sheet
from beam_pipelines.wording import counted


def preview_dataset(records: Records, count: int, side: int) -> Image.Image:
    """`count` evenly spaced records of each split, in stored order."""
    manifest, sections = records.manifest, {}
    for split, start in zip(records.splits, records.starts, strict=False):
        total = manifest.splits[split].records
        shown = records.fetch(start + number for number in spaced(total, count))
        cards = [_card(record, manifest.classes, side) for _, record in shown]
        sections[f"{split}: {len(cards):,} of {counted(total, 'record')}"] = cards
    return draw_sheet(storage.basename(records.root), manifest.recipe or "No recipe", sections, side)


def _card(record: Record, classes: list[str], side: int) -> Card:
    view = "" if record.view is None else f", view {record.view}"
    caption = f"{record.width}x{record.height}, {record.format}{view}"
    try:
        tile = Tile(thumbnail(decoded(record), side), caption)
    except DamageError:
        tile = Tile("cannot be decoded", caption)
    return Card(class_name(classes, record.label) or record.text, record.key, [tile])
