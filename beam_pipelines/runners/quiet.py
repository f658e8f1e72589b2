"""Importing Beam quickly and without noise."""

from __future__ import annotations

import gc
import logging
import sys
import warnings


def import_beam() -> None:
    """Imports `apache_beam`, printing nothing and leaving the logging configuration as it was."""
    if "apache_beam" in sys.modules:
        return
    root = logging.getLogger()
    # Beam warns through `logging.warning`, which gives the root logger a handler if it has none.
    placeholder = logging.NullHandler()
    root.addHandler(placeholder)
    root.addFilter(_is_not_about_apitools)
    collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import apache_beam  # noqa: F401
    finally:
        # Modules live for ever, so searching them for garbage (now, later and at exit) is wasted time.
        gc.freeze()
        if collecting:
            gc.enable()
        root.removeFilter(_is_not_about_apitools)
        root.removeHandler(placeholder)


def _is_not_about_apitools(record: logging.LogRecord) -> bool:
    return "apitools" not in str(record.msg)
