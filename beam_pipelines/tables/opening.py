"""Opening label files and lists of classes, of any format."""

from __future__ import annotations

from collections import Counter

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.meaning.classes import as_name
from beam_pipelines.sources.archives.store import member_url
from beam_pipelines.sources.trees.stylegan_labels import DATASET_JSON
from beam_pipelines.tables import binary
from beam_pipelines.tables.delimited import read_delimited
from beam_pipelines.tables.files import read_lines, require_file
from beam_pipelines.tables.sheet import Reading, Sheet
from beam_pipelines.tables.structured import read_json

_BY_CONTENT = {b"\x93NUMPY": binary.read_npy, b"PAR1": binary.read_parquet, b"MATLAB": binary.read_matlab}


def read_sheet(path: str, reading: Reading) -> Sheet:
    require_file(path)
    start, name = storage.read_range(path, 0, 6), path.lower().removesuffix(".gz")
    read = read_json if name.endswith((".json", ".jsonl", ".ndjson")) else read_delimited
    read = next((reader for magic, reader in _BY_CONTENT.items() if start.startswith(magic)), read)
    if name.endswith((".xlsx", ".xlsm")) and start.startswith(b"PK"):
        read = binary.read_workbook
    elif name.endswith(".zip") and storage.exists(inside := member_url(f"{path}/{DATASET_JSON}")):
        path, read = inside, read_json
    elif start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{path} is a workbook or an archive. Save the table as CSV or .xlsx.")
    if not (sheet := read(path, reading)).rows.rows:
        raise UsageError(f"{path} has no rows.")
    return sheet


def read_class_names(path: str, encoding: str | None) -> list[str]:
    """One name a line, in the order of the ids."""
    if not (names := list(map(as_name, read_lines(path, Reading(encoding))))):
        raise UsageError(f"{path} lists no classes. Write one name a line.")
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise UsageError(f"{path} lists the class {name!r} twice.")
    return names
