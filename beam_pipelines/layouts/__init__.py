"""Output layouts. A new one is a module and an entry in this table."""

from __future__ import annotations

import pkgutil

from beam_pipelines.errors import UsageError
from beam_pipelines.layouts.base import Layout
from beam_pipelines.wording import suggestion

LAYOUTS = {
    "default": "beam_pipelines.layouts.default:DefaultLayout",
    "distill": "beam_pipelines.layouts.distill:DistillLayout",
    "distill_npz": "beam_pipelines.layouts.distill_npz:DistillNpzLayout",
    "kaggle": "beam_pipelines.layouts.kaggle:KaggleLayout",
    "stylegan": "beam_pipelines.layouts.stylegan:StyleGanLayout",
    "png_pyramid": "beam_pipelines.layouts.png_pyramid:PngPyramidLayout",
    "stylegan_zip": "beam_pipelines.layouts.stylegan_zip:StyleGanZipLayout",
    "imagenet": "beam_pipelines.layouts.imagenet:ImageNetLayout",
    "tfds": "beam_pipelines.layouts.tfds:TfdsLayout",
    "floats": "beam_pipelines.layouts.floats:FloatsLayout",
    "object_detection": "beam_pipelines.layouts.object_detection:ObjectDetectionLayout",
    "recordio": "beam_pipelines.layouts.recordio:RecordIOLayout",
    "webdataset": "beam_pipelines.layouts.webdataset:WebDatasetLayout",
    "parquet": "beam_pipelines.layouts.parquet:ParquetLayout",
    "array_record": "beam_pipelines.layouts.array_record:ArrayRecordLayout",
}


def find_layout(name: str) -> Layout:
    if name not in LAYOUTS:
        raise UsageError(
            f"There is no layout {name!r}; there are {', '.join(LAYOUTS)}.{suggestion(name, LAYOUTS)}"
        )
    return pkgutil.resolve_name(LAYOUTS[name])()
