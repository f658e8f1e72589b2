"""Compare two datasets by key and view, whatever their order and shards. The exit status is 0 if they are the
same, 1 if they differ, and 2 if they could not be compared."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from beam_pipelines.cli.arguments import add_splits, explained
from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.options.command_line import Parser
from beam_pipelines.options.flags import listed, whole_number
from beam_pipelines.wording import counted, printable

if TYPE_CHECKING:
    from beam_pipelines.inspection.compare import Comparison

_FIELDS = ("split", "label", "text", "attributes", "columns", "pixels", "embedding")
_KINDS = ("missing", *_FIELDS)


def run(arguments: Sequence[str]) -> int:
    parsed = _parser().parse(arguments)
    try:
        result = _compare(parsed)
    except (JobError, OSError) as error:  # Their usual status, 1, would say "different".
        raise UsageError(str(error)) from None

    titles = {"first": f"Only in {parsed.first}", "second": f"Only in {parsed.second}"}
    for kind, title in (titles | {field: f"Different {field}" for field in _FIELDS}).items():
        if count := result.counts[kind]:
            print(f"{title}: {counted(count, 'record')}")
            examples = result.examples.get(kind, [])
            for line in examples + [f"and {count - len(examples):,} more"] * (0 < len(examples) < count):
                print(f"  {printable(line)}")
    print(f"{'Different' if result.counts else 'Same'}: {counted(result.shared, 'record')} in both.")
    return 1 if result.counts else 0


def _parser() -> Parser:
    parser = Parser("compare", __doc__)
    add = parser.add_argument
    add("first", metavar="DIR", help="A folder that convert wrote.")
    add("second", metavar="OTHER", help="Another.")
    add_splits(parser)
    for name, text in (
        ("pixel", "The mean absolute difference that an image may have, in levels of 255"),
        ("embedding", "The absolute difference that any value of an embedding may have"),
    ):
        add(
            f"--{name}_tolerance",
            type=explained(_amount),
            default=0,
            metavar="X",
            help=f"{text} (default: 0).",
        )
    add("--ignore", type=explained(_kinds), default=[], metavar="A,B", help=f"Any of {', '.join(_KINDS)}.")
    add("--show", type=explained(whole_number(0)), default=10, help="Examples of each kind (default: 10).")
    return parser


def _compare(parsed: argparse.Namespace) -> Comparison:
    from beam_pipelines.inspection.compare import Tolerance, compare
    from beam_pipelines.reading.records import Records, chosen_splits

    whole = [Records.open(path) for path in (parsed.first, parsed.second)]
    splits = chosen_splits(list(dict.fromkeys(whole[0].splits + whole[1].splits)), parsed.splits)
    first, second = (each.of(split for split in each.splits if split in splits) for each in whole)
    tolerance = Tolerance(parsed.pixel_tolerance, parsed.embedding_tolerance, parsed.ignore)
    return compare(first, second, tolerance, parsed.show)


def _amount(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError("expected a number, 0 or more")
    return float(text)


def _kinds(text: str) -> list[str]:
    if not set(listed(text)) <= set(_KINDS):
        raise ValueError(f"expected some of {', '.join(_KINDS)}")
    return listed(text)
