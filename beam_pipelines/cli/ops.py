"""List the ops and presets of recipes, or spell one recipe out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence

from beam_pipelines.options.command_line import Parser
from beam_pipelines.own_transforms import import_own_transforms

_RULES = """\
Join ops and presets with |, as in --ops "resize_short(128)|random_crop(112)|flip|grayscale(p=0.1)".
Every op takes p, the probability that it is applied. Most numbers of a random op can be a range: (low, high).
Outside the train split, random crops take the middle; other random ops, and ops with p below 1, drop out."""


def run(arguments: Sequence[str]) -> int:
    parser = Parser("ops", __doc__)
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help="Check this, and print it as plain ops.")
    recipe = parser.parse(arguments).recipe
    import_own_transforms()
    from transforms.recipe import Recipe

    print("\n".join(_catalogue()) if recipe is None else Recipe.parse(recipe))
    return 0


def _catalogue() -> Iterator[str]:
    from transforms.ops import OPS
    from transforms.ops.base import RandomOp
    from transforms.presets import PRESETS
    from transforms.recipe import Recipe

    for title, random in (("Ops", False), ("Random ops", True)):
        yield f"{title}:"
        yield from (_entry(name, op) for name, op in OPS.items() if issubclass(op, RandomOp) == random)
        yield ""
    yield "Presets:"
    for name, preset in PRESETS.items():
        yield _entry(name, preset)
        yield "      = " + "\n      | ".join(map(str, Recipe.parse(name).ops))
    yield f"\n{_RULES}"


def _entry(name: str, maker: Callable[..., object]) -> str:
    from transforms.ops.base import argument_rank, spelled

    parameters = sorted(
        inspect.signature(maker).parameters.values(), key=lambda each: argument_rank(each.name)
    )
    arguments = [
        each.name if each.default is each.empty else f"{each.name}={spelled(each.default)}"
        for each in parameters
        if (each.name, each.default) != ("p", 1)
    ]
    call = f"{name}({', '.join(arguments)})" if arguments else name
    summary = (inspect.getdoc(maker) or "").splitlines()[0].replace("`", "")
    return f"  {call}\n      {summary}"
