"""This package as a wheel, made from the files that are running. It takes no build tool and no network."""

from __future__ import annotations

import base64
import hashlib
import importlib.metadata
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import beam_pipelines

DISTRIBUTION = "beam-pipelines"
PACKAGES = ("beam_pipelines", "transforms")

_WHEEL = "Wheel-Version: 1.0\nGenerator: beam-pipelines\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path, requirements: Iterable[str]) -> Path:
    """A wheel in `folder` whose only dependencies are `requirements`. The same code gives the same bytes."""
    version = importlib.metadata.version(DISTRIBUTION)
    stem = f"{DISTRIBUTION.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {DISTRIBUTION}", f"Version: {version}"]
    metadata += (f"Requires-Dist: {requirement}" for requirement in requirements)
    files = dict(_package_files())
    files[f"{stem}.dist-info/METADATA"] = "".join(f"{line}\n" for line in metadata).encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join([*map(_record_line, files, files.values()), f"{record},,\n"]).encode()
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def _package_files() -> Iterator[tuple[str, bytes]]:
    """The two packages lie side by side, in a checkout as in an installed copy."""
    root = Path(beam_pipelines.__file__).parents[1]
    for package in PACKAGES:
        for path in sorted((root / package).rglob("*")):
            name = path.relative_to(root).as_posix()
            if path.is_file() and "/__pycache__/" not in name and "/." not in name:
                yield name, path.read_bytes()


def _record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"
