"""A refusal that offers choices, for input that does not settle its own meaning.

The choices are part of the message, so that a question survives the trip from a worker on any runner.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from beam_pipelines.errors import UsageError
from beam_pipelines.wording import printable

_LEADS = (" Add:", " Add one of:")
_OR = ", or "


@dataclass(frozen=True)
class Choice:
    """Flags to add to the same command, and what they would give."""

    flags: tuple[str, ...]
    gives: str = ""


def choice(*flags: object, gives: str = "") -> Choice:
    """As in `choice("--label_column", "breed", gives="the breed of each dog")`."""
    return Choice(tuple(map(str, flags)), gives)


def question(problem: str, choices: Iterable[Choice], kind: type[UsageError] = UsageError) -> UsageError:
    """The error to raise. `problem` is one or more whole sentences."""
    lines = {shlex.join(each.flags): printable(each.gives) for each in choices}
    if not lines:
        return kind(problem)
    width = max(map(len, lines))
    shown = (f"  {flags:<{width}}  # {gives}" if gives else f"  {flags}" for flags, gives in lines.items())
    return kind("\n".join([problem + _LEADS[len(lines) > 1], *shown]))


def split_question(message: str) -> tuple[str, list[Choice]]:
    """The problem and the choices that `question` put into a message. Any other message has no choices."""
    for lead in _LEADS:
        problem, found, lines = message.partition(f"{lead}\n")
        if found:
            return problem, [_parsed(line) for line in lines.splitlines() if line.startswith("  --")]
    return message, []


def _parsed(line: str) -> Choice:
    flags = shlex.split(line, comments=True)
    return Choice(tuple(flags), line.removeprefix(f"  {shlex.join(flags)}").strip().removeprefix("# "))


def remedies(alternatives: Iterable[Iterable[str]]) -> str:
    """The text after a line of "Not used". Each alternative is some flags that would use what it names."""
    return _OR.join(map(shlex.join, alternatives))


def split_remedies(text: str) -> list[Choice]:
    return [Choice(tuple(shlex.split(part))) for part in re.split(f"{_OR}(?=--)", text) if part]
