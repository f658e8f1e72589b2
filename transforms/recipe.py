"""A recipe: ops in order, and the one-line text that spells them."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Iterator, Sequence

from transforms.checks import check_name
from transforms.errors import BadImage, SetupError
from transforms.geometry import Size
from transforms.ops import OPS
from transforms.ops.base import Op
from transforms.ops.resize import ResizePow2

_EXAMPLE = '"center_crop|resize(256, filter=bicubic)"'


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What is done to each image. `Recipe.parse(str(recipe)) == recipe`."""

    ops: tuple[Op, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Recipe:
        """Reads `op|op(1, name=word)`. Arguments are literals or bare words; nothing is evaluated."""
        if not text.strip():
            return cls()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                # The brackets let a long recipe run over several lines.
                tree = ast.parse(f"({text}\n)", mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise SetupError(f"Cannot read the recipe {text!r}. Write it like {_EXAMPLE}.") from None
        try:
            return cls(tuple(_op(node) for node in _between_bars(tree)))
        except RecursionError:
            raise SetupError("The recipe is too long or too deeply nested.") from None

    def __str__(self) -> str:
        return "|".join(map(str, self.ops))

    @property
    def needs_survey(self) -> bool:
        """Whether an op depends on the sizes in the dataset, so that only `resolved` can be run."""
        return any(isinstance(op, ResizePow2) for op in self.ops)

    def resolved(self, sizes: Sequence[Size]) -> Recipe:
        """The recipe for a dataset of which `sizes` are some upright widths and heights."""
        ops = []
        for op in self.ops:
            ops.append(op.resolved(sizes) if isinstance(op, ResizePow2) else op)
            sizes = list(_surviving_sizes(ops[-1], sizes))
        return Recipe(tuple(ops))


def build_op(name: str, /, *arguments: object, **keywords: object) -> Op:
    """The op of that name. Raises a SetupError that says what is wrong with the name or an argument."""
    check_name("op", name, OPS)
    fields = [field.name for field in dataclasses.fields(OPS[name])]
    try:
        if not fields and (arguments or keywords):
            raise SetupError("It takes no arguments.")
        for keyword in keywords:
            check_name("argument", keyword, fields)
        try:
            inspect.signature(OPS[name]).bind(*arguments, **keywords)
        except TypeError as error:
            raise SetupError(f"{str(error).capitalize()}. Its arguments are {', '.join(fields)}.") from None
        return OPS[name](*arguments, **keywords)
    except SetupError as error:
        raise SetupError(f"{name}: {error}") from None


def _surviving_sizes(op: Op, sizes: Sequence[Size]) -> Iterator[Size]:
    for size in sizes:
        with contextlib.suppress(BadImage):
            if result := op.output_size(size):
                yield result


def _between_bars(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return _between_bars(node.left) + _between_bars(node.right)
    return [node]


def _op(node: ast.expr) -> Op:
    if isinstance(node, ast.Name):
        return build_op(node.id)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        keywords = {item.arg: _literal(item.value) for item in node.keywords if item.arg}
        if len(keywords) == len(node.keywords):
            return build_op(node.func.id, *map(_literal, node.args), **keywords)
    raise SetupError(f"{ast.unparse(node)!r} is not an op. Write a recipe like {_EXAMPLE}.")


def _literal(node: ast.expr) -> object:
    if isinstance(node, ast.Name):
        return node.id
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise SetupError(f"An argument is a number, a word or a tuple, not {ast.unparse(node)!r}.") from None
