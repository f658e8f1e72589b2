"""What every op is. Ops import nothing heavy until they run, because flags are checked by building them."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from transforms.checks import check_integer
from transforms.geometry import Size

if TYPE_CHECKING:
    from transforms.picture import Picture

MAX_SIDE = 65_500


@dataclasses.dataclass(frozen=True)
class Op(ABC):
    """One step of a recipe: a frozen dataclass whose fields are its arguments, checked at construction."""

    name: ClassVar[str]
    only_filters: ClassVar[bool] = False
    """True for an op that leaves the images it accepts alone."""

    @abstractmethod
    def apply(self, picture: Picture) -> Picture | None:
        """The new picture, the same one if nothing changes, or None to filter it. May raise BadImage."""

    def output_size(self, size: Size) -> Size | None:
        """The size that `apply` gives a picture of `size`, or None if it filters it. May raise BadImage."""
        return size

    def __str__(self) -> str:
        """The op as a recipe spells it: leading sizes by position, the rest by name, defaults left out."""
        arguments: list[str] = []
        for place, field in enumerate(dataclasses.fields(self)):
            value = getattr(self, field.name)
            if value != field.default:
                text = value if isinstance(value, str) and value.isidentifier() else repr(value)
                positional = place == len(arguments) and field.default in (None, dataclasses.MISSING)
                positional = positional and not any("=" in argument for argument in arguments)
                arguments.append(text if positional else f"{field.name}={text}")
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name

    def _settle(self, field: str, value: object) -> None:
        """Replaces an argument by its canonical form, so that ops that do the same compare equal."""
        object.__setattr__(self, field, value)


@dataclasses.dataclass(frozen=True)
class SizedOp(Op):
    """An op that starts with a width and a height, or one number for both."""

    width: int
    height: int | None = None

    def __post_init__(self) -> None:
        check_integer("width", self.width, 1, MAX_SIDE)
        if self.height is not None:
            check_integer("height", self.height, 1, MAX_SIDE)
        if self.height == self.width:
            self._settle("height", None)

    @property
    def size(self) -> Size:
        return self.width, self.height or self.width
