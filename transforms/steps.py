"""The steps that an image goes through, as plain callables from sample to sample."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from transforms.channels import with_channels
from transforms.checks import check_integer
from transforms.decoding import DEFAULT_MAX_PIXELS, Decoding, FilePicture, check_pixel_limit, read_header
from transforms.dice import Dice
from transforms.encoding import Encoding, encode
from transforms.errors import BadImage, SetupError
from transforms.ops.base import Op
from transforms.picture import Picture
from transforms.recipe import Recipe
from transforms.sample import Sample


class KeptEncoding(Encoding):
    """For samples that come from records: they are stored as they are, whatever their format."""


def image_steps(
    recipe: Recipe,
    decoding: Decoding,
    encoding: Encoding,
    seed: int = 0,
    *,
    views: int = 1,
    clean_view: bool = False,
) -> list[tuple[str, Step | ViewsStep]]:
    """Decode, the steps of the recipe, and encode, under labels that differ from one another."""
    if (encoding.format, decoding.channels) in (("jpeg", 4), ("webp", 1)):
        raise SetupError(
            f"{encoding.format.upper()} cannot hold {'alpha' if decoding.channels == 4 else 'grey'}: "
            "use --encoding png, or --channels 3."
        )
    if isinstance(encoding, KeptEncoding):
        return [("Encode", EncodeStep(encoding))]
    return [
        ("Decode", DecodeStep(decoding, lazy=True)),
        *recipe_steps(recipe, seed, views, clean_view, decoding.max_pixels),
        ("Encode", EncodeStep(encoding)),
    ]


def recipe_steps(
    recipe: Recipe, seed: int, views: int, clean_view: bool, max_pixels: int = DEFAULT_MAX_PIXELS
) -> list[tuple[str, Step | ViewsStep]]:
    """A step for each op. Several views part before the first random op, and share the work up to there."""
    check_integer("views", views, 1)
    if clean_view and views == 1:
        raise SetupError("clean_view would leave no augmented view. Ask for 2 views or more.")
    ops = recipe.ops
    steps: list[tuple[str, Step | ViewsStep]] = []
    for place, op in enumerate(ops):
        repeat = sum(earlier.name == op.name for earlier in ops[:place])
        steps.append((f"{place + 1}. {op}", OpStep(op, repeat, seed, max_pixels, clean_view)))
    if views > 1:
        first = next((place for place, op in enumerate(ops) if op.is_random), len(ops))
        steps.insert(first, ("Views", ViewsStep(views, ops[first] if first < len(ops) else None)))
    return steps


def run_steps(steps: Iterable[tuple[str, Step | ViewsStep]], sample: Sample) -> list[Sample]:
    """What labelled steps make of one sample, without Beam: its views in order, dropped ones included."""
    samples = [sample]
    for _, step in steps:
        if isinstance(step, ViewsStep):
            samples = [view for each in samples for view in step(each)]
        else:
            samples = [step(each) for each in samples]
    return samples


class Step(ABC):
    """One sample in, one sample out: a dropped one passes untouched, and a bad image becomes a reject."""

    def __call__(self, sample: Sample) -> Sample:
        if sample.drop is not None:
            return sample
        try:
            return self.run(sample)
        except BadImage as error:
            return sample.rejected(str(error))

    @abstractmethod
    def run(self, sample: Sample) -> Sample:
        """The step itself, for a sample that is not dropped. May raise BadImage."""


@dataclass(frozen=True)
class DecodeStep(Step):
    """Gives a sample its picture, and leaves it its bytes only if they could be stored as they are."""

    decoding: Decoding
    lazy: bool = False
    """Read only the header, and leave the pixels, and their faults, to the step that first needs them."""

    def run(self, sample: Sample) -> Sample:
        data = sample.data
        if data is None or sample.format == "raw":
            return self._from_array(sample)
        picture = FilePicture(data, self.decoding)
        if not self.lazy:
            picture.pixels()
        header = picture.header
        channels = header.ordinary_channels
        if not self.decoding.can_keep(channels):
            return sample.with_picture(picture)
        width, height = header.size
        return sample.replace(
            picture=picture, format=header.format, height=height, width=width, channels=channels
        )

    def _from_array(self, sample: Sample) -> Sample:
        picture = sample.picture if sample.data is None else _raw_picture(sample, sample.data)
        if picture is None or 0 in picture.size:
            raise BadImage("no image")
        check_pixel_limit(picture.size, self.decoding.max_pixels)
        channels = self.decoding.channels or picture.channels
        if channels != picture.channels:
            picture = picture.with_pixels(with_channels(picture.pixels(), channels, self.decoding.background))
        return sample.with_picture(picture)


@dataclass(frozen=True)
class OpStep(Step):
    """Applies one op. Its draws depend on the seed, the sample's key and view, and the op's name."""

    op: Op
    repeat: int = 0
    """How many ops of the same name come before it in the recipe, since those must draw differently."""
    seed: int = 0
    max_pixels: int = DEFAULT_MAX_PIXELS
    clean_view: bool = False

    def run(self, sample: Sample) -> Sample:
        if sample.picture is None:
            raise SetupError(f"Sample {sample.key!r} has no pixels: put Decode before {self.op}.")
        # A sliver of an image can grow without bound in resize_short or pad_square.
        if size := self.op.output_size(sample.picture.size):
            check_pixel_limit(size, self.max_pixels)
        picture = self.op.apply_to(sample, self._dice(sample))
        if picture is None:
            return sample.filtered(str(self.op))
        # A grey file that already had the right size must still get the channels that its neighbours get.
        if picture is sample.picture and (self.op.only_filters or sample.channels == picture.channels):
            return sample
        if sample.landmarks is not None and self.op.moves_pixels:
            sample = sample.replace(landmarks=None)
        return sample.with_picture(picture)

    def _dice(self, sample: Sample) -> Dice | None:
        if not (self.op.is_random and sample.training) or (self.clean_view and sample.view == 0):
            return None
        return Dice(self.seed, sample.key, sample.view or 0, f"{self.op.name} {self.repeat}")


@dataclass(frozen=True)
class ViewsStep:
    """The one step that fans out: a training sample becomes `count` views, and any other becomes view 0.

    Each view takes its own position. A dropped sample passes whole, with all of its positions.
    """

    count: int
    next_op: Op | None = None
    """Tells the smallest scale at which the one decoding that the views share may be done."""

    def __call__(self, sample: Sample) -> list[Sample]:
        if sample.drop is not None:
            return [sample]
        if not sample.training:
            return [sample.replace(view=0)]
        positions, picture = sample.positions, sample.picture
        if positions and len(positions) != self.count:
            raise SetupError(f"Augment makes {self.count} views, but the job plans for {len(positions)}.")
        if picture is not None and self.next_op is not None:
            picture = picture.shared(self.next_op.least_shrink(picture.size))
        return [
            sample.replace(picture=picture, view=view, positions=positions[view : view + 1])
            for view in range(self.count)
        ]


@dataclass(frozen=True)
class EncodeStep(Step):
    """Leaves a sample with the bytes to store, their format and sizes, and no picture."""

    encoding: Encoding

    def run(self, sample: Sample) -> Sample:
        if isinstance(self.encoding, KeptEncoding) and sample.picture is None and sample.format:
            if self.encoding.check == "decode":
                DecodeStep(Decoding()).run(sample)
            return sample
        if sample.picture is None:
            sample = DecodeStep(Decoding(), lazy=True).run(sample)
        picture = sample.picture
        assert picture is not None
        if self.encoding.format == "auto" and type(picture) is FilePicture and sample.data is picture.data:
            if self.encoding.check == "decode":
                picture.pixels()
            return sample.replace(picture=None)
        data, format, channels = encode(picture, self.encoding)
        width, height = picture.size
        return sample.replace(
            picture=None, data=data, format=format, height=height, width=width, channels=channels
        )


@dataclass(frozen=True)
class KeepStep(Step):
    """Decode and Encode with nothing between them: a file whose bytes are kept needs no picture."""

    decoding: Decoding
    encoding: Encoding

    def run(self, sample: Sample) -> Sample:
        may_keep = self.encoding.format == "auto" and self.encoding.check == "structure"
        if may_keep and sample.data is not None and sample.format != "raw":
            format, size, _, _, channels = read_header(sample.data)
            if self.decoding.can_keep(channels):
                check_pixel_limit(size, self.decoding.max_pixels)
                return sample.replace(
                    picture=None, format=format, height=size[1], width=size[0], channels=channels
                )
        return EncodeStep(self.encoding).run(DecodeStep(self.decoding, lazy=True).run(sample))


@dataclass(frozen=True)
class FunctionStep(Step):
    """A user's function. Where it returns None, the sample is filtered by a rule called `name`."""

    function: Callable[[Sample], Sample | None]
    name: str

    def run(self, sample: Sample) -> Sample:
        result = self.function(sample)
        if result is None:
            return sample.filtered(self.name)
        if not isinstance(result, Sample):
            raise SetupError(f"{self.name} must give a Sample or None, not {type(result).__name__}.")
        if result.data is not None and result.data is not sample.data and result.picture is sample.picture:
            # The function swapped the file, so the picture is of the old one.
            result = result.replace(picture=None)
        # A sample built from scratch still has to fill the place that the plan gave the old one.
        return result if result.positions == sample.positions else result.replace(positions=sample.positions)


def _raw_picture(sample: Sample, data: bytes) -> Picture:
    shape = (sample.height, sample.width, sample.channels)
    if sample.channels not in (1, 3, 4) or min(shape) < 1 or len(data) != shape[0] * shape[1] * shape[2]:
        raise BadImage(f"{len(data)} raw bytes are not an image of shape {shape}")
    return Picture(np.frombuffer(data, np.uint8).reshape(shape))
