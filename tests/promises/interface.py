"""All that users may rely on, a line each.

python -m tests.promises.interface adds what is new to `interface.txt`. Nothing removes a line from it.
"""

import contextlib
import dataclasses
import inspect
import io
import re
from pathlib import Path

import apache_beam as beam

import beam_pipelines
import transforms
from beam_pipelines import cli
from beam_pipelines.job.job import Job
from beam_pipelines.layouts import LAYOUTS
from beam_pipelines.options import Options
from beam_pipelines.sources.formats import FORMATS
from transforms.ops import OPS
from transforms.presets import PRESETS

PROMISED = Path(__file__).with_name("interface.txt")

WITH_FIELDS = ("Forecast", "Manifest", "Record", "Sample")

# Methods that only Beam and the job call, and that no page describes.
FOR_THE_JOB = {
    *("expand", "is_fnapi_compatible", "run_pipeline", "worker_count", "prepare", "of"),
    *("needs_survey", "resolved", "with_picture", "instance_key", "shaping_settings"),
    *("all_files", "all_shards", "object_names", "trail_so_far", "with_checksum"),
    *(
        "files_read",
        "key_of",
        "key_wrapper",
        "label_files",
        "narrowed",
        "scan_counting",
        "tree",
        "from_numbers",
    ),
}
OF_THE_JOB = ("fingerprint", "trail")  # Fields of Sample.


def parameters(name, function):
    """Each on a line, so that adding one changes none. A place matters only where it can be used."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else ""
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        if parameter.name not in ("self", *OF_THE_JOB):
            yield f"{name}({parameter.name}{f'={parameter.default!r}' if plain else ''}){position}"


def python_names():
    for package in (beam_pipelines, transforms):
        for short in package.__all__:
            name, value = f"{package.__name__}.{short}", getattr(package, short)
            yield name
            if inspect.isfunction(value):
                yield from parameters(name, value)
            elif not issubclass(value, Exception):
                if short not in ("Forecast", "Manifest"):  # Which only a job makes.
                    yield from parameters(name, value)
                yield from members(name, value)


def members(name, kind):
    for member, found in vars(kind).items():
        if member.startswith("_") or member in FOR_THE_JOB or hasattr(beam.DoFn, member):
            continue
        if inspect.isfunction(found):
            yield from parameters(f"{name}.{member}", found)
        if callable(found) or isinstance(found, property | classmethod):
            yield f"{name}.{member}"
    if kind.__name__ in WITH_FIELDS:
        yield from (
            f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name not in OF_THE_JOB
        )


def job_names():
    """Users get a Job from `open_job`, and never make one."""
    if hasattr(Job, "teacher"):
        yield "job.teacher"


def command_line():
    for command in cli.COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
            cli.run([command, "--help"])
        yield f"command {command}"
        yield from (
            f"command {command} {flag}" for flag in re.findall(r"^  (--\w+)", printed.getvalue(), re.M)
        )
    for name, flag, default in Options().flags():
        yield f"flag --{name} defaults to {default!r}"
        yield from (f"flag --{name} {choice}" for choice in flag.choices or ())
    yield from (f"flag --layout {name}" for name in LAYOUTS)
    yield from (f"flag --input_format {name}" for name in FORMATS)
    yield from (f"preset {name}" for name in PRESETS)
    for name, op in OPS.items():
        yield f"op {name}"
        if dataclasses.fields(op):
            yield from parameters(f"op {name}", op)


def interface():
    return sorted({*python_names(), *job_names(), *command_line()})


def add_new_lines(path):
    lines = {*path.read_text().splitlines(), *interface()}
    path.write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    add_new_lines(PROMISED)
