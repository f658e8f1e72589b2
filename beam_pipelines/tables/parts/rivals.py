"""Rivals: folders that each have images of the same annotations or masks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from beam_pipelines.errors import UsageError
from beam_pipelines.questions import choice, question


def has_clearly_more(rival: int, usual: int) -> bool:
    """A folder that is called `images` goes before another only if it has nearly as many of the images."""
    return usual < 0.9 * rival


def which_rival(places: Mapping[str, Iterable[str]], owner: str) -> UsageError:
    """The fullest may hold the dataset, or else only drawings of its annotations, so the job asks.

    `places` has the patterns that exclude each rival. The usual one comes first, and the fullest last.
    """
    usual, *_, fullest = places
    left_out = {name: [one for other in places if other != name for one in places[other]] for name in places}
    return question(
        f"{usual} has only some of the images that {owner} belongs to, and {fullest} has more of them.",
        (
            choice(*(word for one in left_out[name] for word in ("--exclude", one)), gives=f"only {name}")
            for name in reversed(left_out)
        ),
    )
