"""ImageNet as the TPU models and TF-slim read it: RGB JPEG, and labels from 1."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from beam_pipelines.format.example import example_before, int_feature, text_feature, with_features
from beam_pipelines.format.manifest import FileInfo, Manifest, ShardInfo
from beam_pipelines.format.record import class_name
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Parts, Shard, UnfitImage, pixels_of
from beam_pipelines.layouts.contents import cut_line, further_features, with_line
from beam_pipelines.layouts.examples import ExampleLayout
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample

_LONGEST_SIDE = 65_500
_TAKEN = {
    f"image/{name}"
    for name in (
        "encoded",
        "filename",
        "format",
        "colorspace",
        "height",
        "width",
        "channels",
        "class/label",
        "class/synset",
        "class/text",
    )
}


class ImageNetLayout(ExampleLayout):
    rules = Rules(
        encodings=("auto", "jpeg"), channels=(3,), needs_labels=True, needs_names=True, globs=("{split}-*",)
    )

    def pack(self, sample: Sample) -> Parts:
        if (sample.format, sample.channels) != ("jpeg", 3):
            sample = sample.replace(data=self._jpeg(sample), format="jpeg", channels=3)
        assert sample.data is not None and sample.label is not None
        features = (
            text_feature("image/filename", sample.key.rpartition("/")[2]),
            text_feature("image/format", "JPEG"),
            text_feature("image/colorspace", "RGB"),
            int_feature("image/height", sample.height),
            int_feature("image/width", sample.width),
            int_feature("image/channels", 3),
            int_feature("image/class/label", sample.label + 1),
            further_features(sample, _TAKEN),
        )
        return with_line(sample, example_before(features, "image/encoded", sample.data), sample.data)

    def file_name(self, shard: Shard) -> str:
        return shard.stem

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        assert shard.dataset is not None
        classes = shard.dataset.classes

        def named(line: bytes, body: memoryview) -> tuple[bytes, bytes]:
            name = class_name(classes, json.loads(line)["label"]) or ""
            features = text_feature("image/class/synset", name), text_feature("image/class/text", name)
            return line, with_features(body, *features)

        return self.write_examples(shard, (named(*cut_line(payload)) for payload in payloads), staging)

    def describe(self, manifest: Manifest, staging: Staging) -> list[FileInfo]:
        names = (" ".join(name.splitlines()) for name in ("background", *manifest.classes))
        lines = "".join(f"{label}:{name}\n" for label, name in enumerate(names))
        return [staging.write("labels.txt", lines.encode("utf-8", "backslashreplace"))]

    def _jpeg(self, sample: Sample) -> bytes:
        from PIL import Image

        if max(sample.width, sample.height) > _LONGEST_SIDE:
            raise UnfitImage(f"JPEG cannot hold a side of over {_LONGEST_SIDE} pixels (add --size)")
        file = io.BytesIO()
        Image.fromarray(pixels_of(sample, 3)).save(file, "JPEG", quality=self.quality)
        return file.getvalue()
