"""What happens to one image: codecs, ops, teachers and their DoFns."""

# No `from __future__ import annotations`: that name would hide our module.
import importlib
from typing import TYPE_CHECKING, Any

from transforms.errors import BadImage, SetupError

if TYPE_CHECKING:
    from transforms.dofns import Apply, Augment, Crop, Decode, Encode, Pad, Resize
    from transforms.recipe import Recipe
    from transforms.sample import Sample
    from transforms.teachers import Teacher
    from transforms.teachers.dofn import Embed

__all__ = [
    "Apply",
    "Augment",
    "BadImage",
    "Crop",
    "Decode",
    "Embed",
    "Encode",
    "Pad",
    "Recipe",
    "Resize",
    "Sample",
    "SetupError",
    "Teacher",
]

_OUTSIDE_DOFNS = {"Embed": "teachers.dofn", "Recipe": "recipe", "Sample": "sample", "Teacher": "teachers"}


def __getattr__(name: str) -> Any:
    # Beam takes over a second to import, which checking a flag must not pay.
    if name not in __all__:
        raise AttributeError(f"module 'transforms' has no attribute {name!r}")
    return getattr(importlib.import_module(f"transforms.{_OUTSIDE_DOFNS.get(name, 'dofns')}"), name)
