"""Reads the manual: its commands, links and anchors."""

import re
import shlex
import textwrap
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_SPAN = re.compile(r"`([^`]+)`")
_PROGRAM = re.compile(r"(beam-pipelines|python3?|pip|make|docker|gcloud|git|cd|export|[A-Z_]+=\S*) ")
_WHOLE_IN_A_SPAN = re.compile(r"(beam-pipelines \S+|python3? -m|make|pip install) \S")
_PLACEHOLDER = re.compile(r"[ =.][A-Z]{3,}\b|\.\.\.|…")
_PRODUCT = re.compile(r"(?:beam-pipelines|python3? -m beam_pipelines\.?|docker compose run --rm) ?(.*)")


class Example(NamedTuple):
    """A block or a code span: shell commands that follow one another, or one Python program."""

    place: str
    is_python: bool
    commands: list[str]


def examples_in(text, page):
    """In a `sh` block every line is a command. Other blocks may hold output, which is passed over."""

    def place(match):
        line = text.count("\n", 0, match.start()) + 1
        return f"{page}:{line}"

    for block in _FENCE.finditer(text):
        language, body = block[1], textwrap.dedent(block[2])
        if language == "python":
            yield Example(place(block), True, [body])
            continue
        lines = [line.strip() for line in re.sub(r" *\\\n *", " ", body).splitlines()]
        if language in ("sh", "bash", "shell"):
            lines = [line for line in lines if line and not line.startswith("#")]
        else:
            lines = [line for line in lines if line.startswith("$ ") or _PROGRAM.match(line)]
        if lines:
            yield Example(place(block), False, [line.removeprefix("$ ") for line in lines])
    for span in _SPAN.finditer(_prose(text)):
        command = " ".join(span[1].replace("\\|", "|").split())
        if _WHOLE_IN_A_SPAN.match(command) and not _is_a_mention(command):
            yield Example(place(span), False, [command])


def _is_a_mention(command):
    arguments = product_arguments(command)
    return bool(_PLACEHOLDER.search(command)) or (arguments is not None and len(arguments) < 2)


def product_arguments(command):
    """What `cli.run` would get, or None if the command is not ours."""
    match = _PRODUCT.fullmatch(command)
    return shlex.split(match[1], comments=True) if match else None


def links_in(text):
    prose = _SPAN.sub("code", _prose(text))
    targets = re.findall(r"\]\(([^)\s]+)", prose) + re.findall(r"^\[[^]]+\]: *(\S+)", prose, re.MULTILINE)
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors_in(text):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ +(.+?) *$", _prose(text), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def _prose(text):
    """The text with its blocks blanked, so that positions stay."""
    return _FENCE.sub(lambda block: re.sub(r".", " ", block[0]), text)


def read(page):
    return page.read_text(encoding="utf-8")
