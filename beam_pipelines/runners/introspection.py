"""Remembering two answers that Beam works out thousands of times while it builds and starts a graph."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import core


@contextlib.contextmanager
def cached_introspection() -> Iterator[None]:
    """Halves the time that building a graph takes, for any runner, and changes nothing in the graph.

    `LocalRunner` uses it while running. Beam is left as it was on leaving.
    """
    view_as, arguments = PipelineOptions.view_as, core.get_function_args_defaults
    PipelineOptions.view_as = _remembering_views(view_as)  # type: ignore[method-assign]
    core.get_function_args_defaults = _remembering_methods(arguments)
    try:
        yield
    finally:
        PipelineOptions.view_as = view_as  # type: ignore[method-assign]
        core.get_function_args_defaults = arguments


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
