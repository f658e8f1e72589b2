"""A user's own function as a step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from transforms.annotations import has_annotations
from transforms.decoding import upright_size
from transforms.errors import BadImage, SetupError, StepError
from transforms.following import Following
from transforms.geometry import Size
from transforms.sample import Sample
from transforms.steps import Step
from transforms.trail import Trail


@dataclass(frozen=True)
class FunctionStep(Step):
    """A user's function. Where it returns None, the sample is filtered by a rule called `name`."""

    function: Callable[[Sample], Sample | None]
    name: str
    following: Following = field(default_factory=Following)

    def run(self, sample: Sample) -> Sample:
        try:
            result = self.function(sample)
        except (BadImage, SetupError):
            raise
        except (Exception, SystemExit) as error:
            raise StepError.of(error, self.name, f"on the sample {sample.key!r}") from None
        if result is None:
            return sample.filtered(self.name)
        if not isinstance(result, Sample):
            raise SetupError(f"{self.name} must give a Sample or None, not {type(result).__name__}.")
        if result.data is not None and result.data is not sample.data and result.picture is sample.picture:
            # The function swapped the file, so the picture is of the old one.
            result = result.replace(picture=None)
        if result.drop is None and (result.trail or has_annotations(sample.columns)):
            trail = result.trail or Trail(sample.columns, _size(sample))
            trail = trail.reaching(_size(result), result.columns, f"On {sample.key!r}, the step {self.name}")
            result = self.following(result, trail)
        # A sample built from scratch still has to fill the place that the plan gave the old one.
        if (result.positions, result.fingerprint) == (sample.positions, sample.fingerprint):
            return result
        return result.replace(positions=sample.positions, fingerprint=sample.fingerprint)


def _size(sample: Sample) -> Size:
    if sample.picture is not None:
        return sample.picture.size
    return (
        upright_size(sample.data) if sample.data and sample.format != "raw" else (sample.width, sample.height)
    )
