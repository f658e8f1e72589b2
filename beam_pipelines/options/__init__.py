"""Every setting of a job, checked once at the edge. Importing this package is cheap."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from beam_pipelines.errors import UsageError
from beam_pipelines.options.annotations import AnnotationOptions
from beam_pipelines.options.flags import Flag, unknown_flag
from beam_pipelines.options.images import ImageOptions
from beam_pipelines.options.labels import NONE, LabelOptions
from beam_pipelines.options.run import FROM_PYTHON, RunOptions
from beam_pipelines.options.selection import SelectionOptions
from beam_pipelines.options.shards import ShardOptions
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.options.teacher import TeacherOptions
from beam_pipelines.options.views import ViewOptions
from beam_pipelines.wording import suggestion


@dataclass(frozen=True)
class Options:
    """The groups of flags. A flag's name is unique among all groups."""

    run: RunOptions = field(default_factory=RunOptions)
    source: SourceOptions = field(default_factory=SourceOptions)
    labels: LabelOptions = field(default_factory=LabelOptions)
    selection: SelectionOptions = field(default_factory=SelectionOptions)
    images: ImageOptions = field(default_factory=ImageOptions)
    views: ViewOptions = field(default_factory=ViewOptions)
    teacher: TeacherOptions = field(default_factory=TeacherOptions)
    shards: ShardOptions = field(default_factory=ShardOptions)
    annotations: AnnotationOptions = field(default_factory=AnnotationOptions)
    inherited: tuple[str, ...] = ()
    """The names of the flags that an update took from its dataset."""

    @classmethod
    def groups(cls) -> dict[str, type]:
        return {name: kind for name, kind in typing.get_type_hints(cls).items() if name != "inherited"}

    @classmethod
    def from_flags(cls, **flags: Any) -> Options:
        """Options from flags by name, given as text or as Python values. None stands for the default."""
        return cls().with_flags(**flags)

    def with_flags(self, **flags: Any) -> Options:
        """A flag replaces its value here, unless it can be repeated and was not inherited."""
        values, groups = self.parsed(flags), dict[str, Any]()
        for name, group in self._groups():
            own = {each: values[each] for each in vars(group) if each in values}
            groups[name] = dataclasses.replace(group, **own)
        return Options(**groups, inherited=tuple(name for name in self.inherited if name not in values))

    def parsed(self, flags: dict[str, Any]) -> dict[str, Any]:
        """The value of each flag that is given. In an update, `none` stands for the default."""
        settings = {each.name: each for _, group in self._groups() for each in dataclasses.fields(group)}
        now = {name: value for name, _, value in self.flags() if name not in self.inherited}
        values: dict[str, Any] = {}
        for name, given in flags.items():
            if name not in settings:
                raise unknown_flag(f"--{name}", [f"--{each}" for each in settings])
            if given is None:
                continue
            flag, default = settings[name].metadata["flag"], settings[name].default
            repeats = given if flag.repeat and isinstance(given, list | tuple) else [given]
            is_none = len(repeats) == 1 and isinstance(repeats[0], str) and repeats[0] == NONE
            if is_none and (self.run.update or flags.get("update")) and not flag.takes_none:
                values[name] = default
            elif default is False:
                if isinstance(given, str):  # bool("false") is True.
                    raise UsageError(f"--{name} {given!r:.200}: expected True or False, not text.")
                values[name] = bool(given)
            elif flag.repeat:
                values[name] = (*now.get(name, ()), *(_parse(name, flag, value) for value in repeats))
            else:
                values[name] = _parse(name, flag, given)
        return values

    def flags(self) -> Iterator[tuple[str, Flag, Any]]:
        """The name, declaration and value of every flag."""
        for _, group in self._groups():
            for setting in dataclasses.fields(group):
                yield setting.name, setting.metadata["flag"], getattr(group, setting.name)

    def _groups(self) -> Iterator[tuple[str, Any]]:
        return ((name, group) for name, group in vars(self).items() if name != "inherited")


def _parse(name: str, flag: Flag, given: Any) -> Any:
    if isinstance(given, str) and given.endswith(FROM_PYTHON):
        raise UsageError(f"--{name} was given from Python, so only that program can make the dataset again.")
    try:
        value = flag.parse(given)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"--{name} {given!r:.200}: {error}.") from None
    if flag.choices is not None and value not in flag.choices:
        choices = [str(choice) for choice in flag.choices]
        hint = suggestion(str(given), choices)
        raise UsageError(f"--{name} {given!r}: expected one of {', '.join(choices)}.{hint}")
    return value
