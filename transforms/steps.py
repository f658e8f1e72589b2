"""The steps that an image goes through, as plain callables from sample to sample."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from transforms.annotations import has_annotations
from transforms.bands import SHAPE, BandPicture
from transforms.channels import with_channels
from transforms.checks import check_integer
from transforms.decoding import (
    DEFAULT_MAX_PIXELS,
    Decoding,
    FilePicture,
    check_pixel_limit,
    open_picture,
    picture_of_levels,
)
from transforms.dice import Dice
from transforms.encoding import Encoding, encode
from transforms.errors import BadImage, SetupError
from transforms.following import Following
from transforms.formats.levels import Levels
from transforms.keeping import copied, kept, without_metadata
from transforms.ops.base import Op, SizedOp, refuse_colour_ops
from transforms.ops.tile import Tile
from transforms.paired import with_stored_images
from transforms.picture import Picture
from transforms.recipe import Recipe
from transforms.sample import Sample
from transforms.tiling import tiles_of
from transforms.trail import Tracer


def image_steps(
    recipe: Recipe,
    decoding: Decoding,
    encoding: Encoding,
    seed: int = 0,
    *,
    views: int = 1,
    clean_view: bool = False,
) -> list[tuple[str, Step | FanStep]]:
    """Decode, the steps of the recipe, and encode, under labels that differ from one another."""
    if (encoding.format, decoding.channels) in (("jpeg", 4), ("webp", 1)):
        raise SetupError(
            f"{encoding.format.upper()} cannot hold {'alpha' if decoding.channels == 4 else 'grey'}: "
            "use --encoding png, or --channels 3."
        )
    ops = recipe_steps(recipe, seed, views, clean_view, decoding.max_pixels)
    if not ops:
        return [("Decode and encode", EncodeStep(encoding, decoding))]
    return [("Decode", DecodeStep(decoding, lazy=True)), *ops, ("Encode", EncodeStep(encoding))]


def recipe_steps(
    recipe: Recipe, seed: int, views: int, clean_view: bool, max_pixels: int = DEFAULT_MAX_PIXELS
) -> list[tuple[str, Step | FanStep]]:
    """A step for each op. Several views part before the first random op, and share the work up to there."""
    check_integer("views", views, 1)
    if clean_view and views == 1:
        raise SetupError("clean_view would leave no augmented view. Ask for 2 views or more.")
    ops = recipe.ops
    steps: list[tuple[str, Step | FanStep]] = []
    for place, op in enumerate(ops):
        if isinstance(op, SizedOp) and not op.only_filters and math.prod(op.size) > max_pixels:
            raise SetupError(f"{op} makes images over the limit of {max_pixels:,} pixels. See --max_pixels.")
        repeat = sum(earlier.name == op.name for earlier in ops[:place])
        following = Following.of(recipe) if place == len(ops) - 1 else None
        step = OpStep(op, repeat, seed, max_pixels, clean_view, following)
        tiling = TileStep(op, Following.of(recipe)) if isinstance(op, Tile) else None
        steps.append((f"{place + 1}. {op}", tiling or step))
    if views > 1:
        first = next((place for place, op in enumerate(ops) if op.is_random), len(ops))
        steps.insert(first, ("Views", ViewsStep(views)))
    return steps


def run_steps(steps: Iterable[tuple[str, Step | FanStep]], sample: Sample) -> list[Sample]:
    """What labelled steps make of one sample, without Beam: its views in order, dropped ones included."""
    return list(results_of(steps, sample))


def results_of(steps: Iterable[tuple[str, Step | FanStep]], sample: Sample) -> Iterator[Sample]:
    """The same, one at a time, since the tiles of an image may not fit in memory together."""
    return chained(steps, iter([sample]))


def chained(steps: Iterable[tuple[str, Step | FanStep]], samples: Iterator[Sample]) -> Iterator[Sample]:
    """The results of many samples. One is taken only when all the results of the one before are."""
    for _, step in steps:
        samples = chain.from_iterable(map(step, samples)) if isinstance(step, FanStep) else map(step, samples)
    return samples


class Step(ABC):
    """One sample in, one sample out: a dropped one passes untouched, and a bad image becomes a reject."""

    def __call__(self, sample: Sample) -> Sample:
        if sample.drop is not None:
            return sample
        try:
            return self.run(sample)
        except (BadImage, MemoryError) as error:
            return _rejected(sample, error)

    @abstractmethod
    def run(self, sample: Sample) -> Sample:
        """The step itself, for a sample that is not dropped. May raise BadImage."""


class FanStep(ABC):
    """As a Step, but with one or more samples out."""

    def __call__(self, sample: Sample) -> Iterator[Sample]:
        try:
            yield from self.run(sample) if sample.drop is None else [sample]
        except (BadImage, MemoryError) as error:
            yield _rejected(sample, error)

    @abstractmethod
    def run(self, sample: Sample) -> Iterable[Sample]:
        """The step itself, for a sample that is not dropped. May raise BadImage."""


def _rejected(sample: Sample, error: BadImage | MemoryError) -> Sample:
    if isinstance(error, MemoryError):
        return sample.rejected("too large for the memory that is free", may_pass=True)
    return sample.rejected(str(error))


@dataclass(frozen=True)
class DecodeStep(Step):
    """Gives a sample its picture, and leaves it its bytes only if they could be stored as they are."""

    decoding: Decoding
    lazy: bool = False
    """Read only the header, and leave the pixels, and their faults, to the step that first needs them."""

    def run(self, sample: Sample) -> Sample:
        if _stays_numbers(sample, self.decoding):
            return sample
        sample = _decoded(sample, self.decoding)
        # Changing the sample in place is safe, because it is a new copy.
        sample.source_pixels = sample.source_pixels or sample.width * sample.height
        if not self.lazy:
            sample.pixels  # noqa: B018
        return sample


@dataclass(frozen=True)
class OpStep(Step):
    """Applies one op. Its draws depend on the seed, the sample's key and view, and the op's name."""

    op: Op
    repeat: int = 0
    """How many ops of the same name come before it in the recipe, since those must draw differently."""
    seed: int = 0
    max_pixels: int = DEFAULT_MAX_PIXELS
    clean_view: bool = False
    following: Following | None = field(default_factory=Following)
    """None leaves the annotations to a later op, so that they are rounded, clipped and encoded only once."""

    def run(self, sample: Sample) -> Sample:
        result = self._applied(sample)
        if result.drop is not None or not has_annotations(sample.columns):
            return result
        trail = sample.trail_so_far()
        if self.op.moves_pixels and result is not sample:
            assert sample.picture is not None
            tracer = self.op.apply_to(sample.replace(picture=Tracer(sample.picture.size)), self._dice(sample))
            assert isinstance(tracer, Tracer)
            trail = trail.then(*tracer.moves)
        return self.following(result, trail) if self.following else result.replace(trail=trail)

    def _applied(self, sample: Sample) -> Sample:
        if sample.picture is None:
            raise _not_decoded(sample, self.op)
        if type(sample.picture) is BandPicture and not self.op.takes_bands:
            refuse_colour_ops([self.op])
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
class TileStep(FanStep):
    op: Tile
    following: Following = field(default_factory=Following)

    def run(self, sample: Sample) -> Iterable[Sample]:
        if sample.picture is None:
            raise _not_decoded(sample, self.op)
        return tiles_of(sample, self.op, self.following)


@dataclass(frozen=True)
class ViewsStep(FanStep):
    """A training sample becomes `count` views, and any other becomes view 0.

    Each view takes its own position. A dropped sample passes whole, with all of its positions.
    """

    count: int

    def run(self, sample: Sample) -> list[Sample]:
        if not sample.training:
            return [sample.replace(view=0)]
        positions = sample.positions
        if positions and len(positions) != self.count:
            raise SetupError(f"Augment makes {self.count} views, but the job plans for {len(positions)}.")
        return [sample.replace(view=view, positions=positions[view : view + 1]) for view in range(self.count)]


@dataclass(frozen=True)
class EncodeStep(Step):
    """Leaves a sample with the bytes to store, their format and sizes, and no picture.

    This is the one place where bytes are kept. Decode leaves a sample only bytes that are fit to store, and
    whatever changes its picture takes them away, so `auto` keeps those that arrive here.
    """

    encoding: Encoding
    decoding: Decoding | None = None
    """Given where no Decode comes before: one step costs less than two."""

    def run(self, sample: Sample) -> Sample:
        encoding = self.encoding
        if sample.format == "float32" and SHAPE in sample.columns:
            if encoding.format == "float32":
                return sample
            if not self.decoding or _stays_numbers(sample, self.decoding):
                raise _not_pixels(sample)
            sample = _as_image(sample)
        if sample.trail and sample.picture:  # Left by a DoFn that did not go through Apply.
            sample = Following()(sample, sample.trail_so_far())
        if sample.columns:
            columns = with_stored_images(sample.columns, encoding)
            columns = columns if encoding.keep_metadata else without_metadata(columns)
            sample = sample if columns is sample.columns else sample.replace(columns=columns)
        if encoding.copies_records and sample.picture is None and sample.format and sample.data:
            return sample.replace(data=copied(sample.data, sample.format, encoding))
        picture, may_keep = self._picture(sample)
        if may_keep and encoding.format == "auto" and isinstance(picture, FilePicture):
            format, channels = picture.header.format, picture.header.ordinary_channels
            data = kept(picture.data, picture.header, encoding)
        else:
            data, format, channels = encode(picture, encoding)
        width, height = picture.size
        return sample.replace(
            picture=None, data=data, format=format, height=height, width=width, channels=channels
        )

    def _picture(self, sample: Sample) -> tuple[Picture, bool]:
        """What to store, and whether that is an ordinary file which nothing has changed."""
        picture = sample.picture
        if picture is not None and not self.decoding:
            return picture, type(picture) is FilePicture and sample.data is picture.data
        decoding = self.decoding or Decoding()
        if sample.data is None or sample.is_array:
            return _array_picture(sample, decoding), False
        picture = open_picture(sample.data, decoding)
        return picture, isinstance(picture, FilePicture) and decoding.can_keep(
            picture.header.ordinary_channels
        )


def _stays_numbers(sample: Sample, decoding: Decoding) -> bool:
    """Numbers of any shape are taken for an image only where a type is asked for, and the shape fits."""
    if sample.format != "float32" or SHAPE not in sample.columns:
        return False
    return decoding.keep_numbers or not decoding.deep_type or len(sample.columns[SHAPE]) not in (2, 3)


def _as_image(sample: Sample) -> Sample:
    if SHAPE not in sample.columns:
        return sample
    return sample.replace(columns={name: value for name, value in sample.columns.items() if name != SHAPE})


def _not_decoded(sample: Sample, op: Op) -> SetupError:
    if sample.format == "float32":
        return _not_pixels(sample)
    return SetupError(f"Sample {sample.key!r} has no pixels: put Decode before {op}.")


def _not_pixels(sample: Sample) -> SetupError:
    return SetupError(
        f"Sample {sample.key!r} holds numbers, not pixels (uint8; height x width, or x 1, 3 or 4). "
        "For an image of deep pixels, give --dtype. For numbers of any shape, give --layout floats "
        "--encoding float32, and no ops."
    )


def _decoded(sample: Sample, decoding: Decoding) -> Sample:
    """A copy with a picture, of which only the header has been read."""
    if sample.data is None or sample.is_array:
        return _as_image(sample).with_picture(_array_picture(sample, decoding))
    picture = open_picture(sample.data, decoding)
    if not isinstance(picture, FilePicture):
        return sample.with_picture(picture)
    format, (width, height), _, _, channels, *_ = picture.header
    if not decoding.can_keep(channels):
        return sample.with_picture(picture)
    return sample.replace(picture=picture, format=format, height=height, width=width, channels=channels)


def _array_picture(sample: Sample, decoding: Decoding) -> Picture:
    picture = sample.picture
    if sample.data is not None:
        picture = (Picture if sample.format == "raw" else BandPicture)(sample.array())
    if picture is None or 0 in picture.size:
        raise BadImage("no image")
    check_pixel_limit(picture.size, decoding.max_pixels)
    is_deep = type(picture) is BandPicture
    if is_deep and not (decoding.dtype or decoding.bands or decoding.pixel_range):
        return picture
    if is_deep or decoding.bands or decoding.deep_type:
        return picture_of_levels(Levels.of(picture.pixels()), decoding, is_file=False)
    if decoding.channels in (None, picture.channels):
        return picture
    return picture.with_pixels(with_channels(picture.pixels(), decoding.channels or 3, decoding.background))
