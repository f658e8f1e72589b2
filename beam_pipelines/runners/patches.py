"""What we replace in Beam while it builds and starts a graph. `benchmarks/beam_patches.py` times it."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam import pipeline
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import core


@contextlib.contextmanager
def patched_beam() -> Iterator[None]:
    """Halves the time that building a graph takes, and lets it work in IPython. Undone on leaving."""
    patches = [
        (PipelineOptions, "view_as", _remembering_views(PipelineOptions.view_as)),
        (core, "get_function_args_defaults", _remembering_methods(core.get_function_args_defaults)),
        # In IPython, each transform imports Interactive Beam, which fails without pandas and with pandas 3.
        (pipeline, "alter_label_if_ipython", lambda transform, input: None),
        # And a run leaves its temporary folder for Interactive Beam to remove.
        (pipeline, "is_in_ipython", lambda: False),
    ]
    with contextlib.ExitStack() as undo:
        for owner, name, replacement in patches:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield


def _remembering_views(view_as: Callable[..., Any]) -> Callable[..., Any]:
    """Each view of the options builds an argument parser, and each transform asks for several views."""
    views: dict[tuple[int, type], Any] = {}

    def cached(options: PipelineOptions, cls: type) -> Any:
        # A view reads and writes this shared dictionary, so it is never stale and keeps the id in use.
        key = id(options._all_options), cls
        if key not in views:
            views[key] = view_as(options, cls)
        return views[key]

    return cached


def _remembering_methods(arguments: Callable[..., Any]) -> Callable[..., Any]:
    """Beam reads the signature of every method of a DoFn, inherited ones too, six times over."""
    known: dict[object, tuple[list[str], list[Any]]] = {}

    def cached(function: Any) -> Any:
        if not (isinstance(function, types.MethodType) and isinstance(function.__func__, types.FunctionType)):
            return arguments(function)
        if function.__func__ not in known:
            known[function.__func__] = arguments(function)
        names, defaults = known[function.__func__]
        return list(names), list(defaults)

    return cached
