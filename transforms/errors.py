"""The ways in which a transform says no."""

from __future__ import annotations

import sysconfig
import traceback


class SetupError(ValueError):
    """A transform was configured wrongly. Raised at construction, with a message fit to show a user."""


class BadImage(ValueError):
    """One image cannot be processed. The message becomes the reason of its reject."""


class StepError(RuntimeError):
    """A user's own step raised an exception. The message is fit to show, and has several lines."""

    @classmethod
    def of(cls, error: BaseException, step: str, when: str) -> StepError:
        """Shows the frames of the step's own package, and of any other code that is not installed."""
        libraries = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<frozen")
        frames = [
            (package, frame, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if (package := frame.f_globals.get("__name__", "").partition(".")[0]) != "transforms"
        ]
        own = traceback.StackSummary.extract(
            (frame, line)
            for package, frame, line in frames
            if package == frames[0][0] or not frame.f_code.co_filename.startswith(libraries)
        )
        lines = [f"The step {step} failed {when}:\n", *own.format(), *traceback.format_exception_only(error)]
        return cls("".join(lines).rstrip())
