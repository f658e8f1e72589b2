"""The face sets on Kaggle, as Keras_insightface reads them: `image_raw` and `label`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from beam_pipelines.format.example import bytes_feature, example, int_feature
from beam_pipelines.layouts.base import Parts
from beam_pipelines.layouts.contents import further_features, with_line
from beam_pipelines.layouts.examples import ExampleLayout
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample


class KaggleLayout(ExampleLayout):
    rules = Rules(needs_labels=True, globs=("{split}-*.tfrecord",))
    image_feature = "image_raw"

    def pack(self, sample: Sample) -> Parts:
        assert sample.data is not None and sample.label is not None
        label, image = int_feature("label", sample.label), bytes_feature(self.image_feature, sample.data)
        return with_line(sample, example(label, further_features(sample), image))
