"""The flags that an update takes over from its dataset."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import itertools
import re
import shlex
from collections.abc import Mapping
from typing import Any

from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Manifest, latest_manifest
from beam_pipelines.format.privacy import unmarked, with_texts
from beam_pipelines.options import Options
from beam_pipelines.options.config import config_of
from beam_pipelines.options.run import FROM_PYTHON, parse_path

_MOST_OVERRULED = 3


def job_options(flags: Mapping[str, Any], *, has_steps: bool = False) -> Options:
    """The options of these flags. With --update, those that are not given are the dataset's own.

    `has_steps` says that a Python caller brings steps or a pipeline.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    is_update = given.get("update") and given.get("output")
    if not (manifest := latest_manifest(parse_path(given["output"])) if is_update else None):
        return Options.from_flags(**given)
    earlier = _earlier_flags(manifest, given, has_steps)
    # A given flag also replaces those that it contradicts or leaves idle, as --num_shards does --shard_size.
    for count in range(_MOST_OVERRULED + 1):
        for overruled in itertools.combinations(earlier, count):
            kept = {name: value for name, value in earlier.items() if name not in overruled}
            with contextlib.suppress(UsageError):
                return dataclasses.replace(Options.from_flags(**kept, **given), inherited=tuple(kept))
    return Options.from_flags(**earlier, **given)


def inheritance_notices(options: Options) -> list[str]:
    words = []
    for name, value in config_of(options).items():
        is_repeated = any(flag.repeat for each, flag, _ in options.flags() if each == name)
        for one in (value if is_repeated else [value]) if name in options.inherited else ():
            words += [f"--{name}", *([] if one is True else [_spelled(one)])]
    said = f"Inherited from the dataset: {shlex.join(words)}. Give a flag to replace it, or none to clear it."
    return [said] if words else []


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={share:.10g}" for name, share in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _earlier_flags(manifest: Manifest, given: Mapping[str, Any], has_steps: bool) -> dict[str, Any]:
    earlier = with_texts(manifest.config, unmarked) if manifest.config else _from_identity(manifest)
    if has_steps:
        earlier["step"] = [step for step in earlier.get("step", ()) if step != FROM_PYTHON]
    if "teacher" in given and not _is_same_model(given["teacher"], earlier.get("teacher")):
        earlier = {name: value for name, value in earlier.items() if not name.startswith("teacher_")}
    earlier = {name: value for name, value in earlier.items() if name not in given and value != []}
    for name, value in earlier.items():
        if FROM_PYTHON in str(value):
            raise UsageError(
                f"{given['output']} does not record its --{name}, which was given from Python or to an old "
                f"release. Give that again{'' if name == 'input' else f', or add --{name} none'}."
            )
    Options().parsed(earlier)  # A value that this release refuses must not pass for a contradiction.
    return earlier


def _is_same_model(given: Any, earlier: str | None) -> bool:
    """One model's scaling and output must not be applied to another."""
    with contextlib.suppress(ValueError):
        return earlier in (given, parse_path(given))
    return earlier == FROM_PYTHON


def _from_identity(manifest: Manifest) -> dict[str, Any]:
    """A dataset without a `config` has its flags only as Python prints them, and files only as digests."""
    found: dict[str, Any] = {"step": [FROM_PYTHON] * ("steps" in manifest.job.flags)}
    for name, flag, default in Options().flags():
        if (text := manifest.job.flags.get(f"--{name}", str(default))) == str(default):
            continue
        found[name] = FROM_PYTHON if re.fullmatch(r"[0-9a-f]{32}", text) else text
        if text == "True" or (text.startswith("(") and flag.parse is not str):
            with contextlib.suppress(ValueError, SyntaxError):
                value = ast.literal_eval(text)
                found[name] = list(map(flag.spell, value)) if flag.repeat else flag.spell(value)
    return found
