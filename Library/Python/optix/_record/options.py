"""A recording's options: the keywords of ``optix.profile``, and the flags of ``optix run``."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

from optix._errors import OptixError
from optix._units import parse_duration, parse_size

SMALLEST_MAX_SIZE = 1_000_000


@dataclass(frozen=True)
class Options:
    """Checked values, made by ``parse_options``."""

    backend: str = "auto"
    activities: tuple[str, ...] = ()
    warmup: int = 0
    schedule: tuple[int, ...] | None = None
    listen: bool = False
    os_events: bool = True
    max_size: int | None = None
    alert: tuple[str, ...] = ()  # each NAME=DURATION
    alert_save: str | None = None  # an absolute path
    memory: bool = False
    sample: bool = False
    sample_rate: int | None = None
    functions: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    itt: bool = False
    torch: bool = False
    modules: bool = False
    compile: bool = False

    @property
    def alert_limits(self) -> dict[str, int]:
        """Each watched span's limit in nanoseconds."""
        limits = {}
        for text in self.alert:
            name, equals, duration = text.rpartition("=")
            if not equals:
                raise OptixError(f"the alert {text!r} is not NAME=DURATION, as in step=10ms")
            limits[name] = parse_duration(duration)
        return limits

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Options:
        # The parent may be a later optix, with options that this one lacks.
        known = {key: value for key, value in json.loads(text).items() if hasattr(cls, key)}
        return parse_options(**known)


def _texts(what: str, values: object) -> tuple[str, ...]:
    if isinstance(values, str | os.PathLike):
        return (str(values),)
    if not isinstance(values, Iterable) or isinstance(values, bytes):
        raise OptixError(f"{what} must be text or a list of texts, not {values!r}")
    return tuple(map(str, values))


def _word(value: object) -> str:
    """Core knows the words, and says what is wrong with one, but it takes only valid text."""
    return ascii(str(value).strip())[1:-1]


def _count(what: str, value: Any, least: int) -> int:
    if isinstance(value, float) and value.is_integer():  # as in 64e6
        value = int(value)
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not whole or not least <= operator.index(value) < 2**62:
        raise OptixError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def spike_folder(folder: object) -> str:
    """Checked now, and not when the first spike is lost."""
    text = os.fsdecode(folder) if isinstance(folder, str | bytes | os.PathLike) else "\0"
    if "\0" in text or (os.path.exists(text) and not os.path.isdir(text)):
        raise OptixError(f"spikes cannot be saved in {folder!r}; name a folder")
    return os.path.abspath(text)


def parse_options(**given: Any) -> Options:
    """Check values as users give them; None stands for the default."""
    values = {key: value for key, value in given.items() if value is not None}
    for key in ("activities", "alert", "include", "exclude"):
        values[key] = _texts(key, values.get(key, ()))
    for field in fields(Options):
        if isinstance(field.default, bool):  # NumPy's, say, could not be passed to children
            values[field.name] = bool(values.get(field.name, field.default))
    values["backend"] = _word(values.get("backend", Options.backend))
    values["activities"] = tuple(
        _word(kind) for text in values["activities"] for kind in text.split(",")
    )
    values["warmup"] = _count("warmup", values.get("warmup", 0), 0)
    if "sample_rate" in values:
        values["sample_rate"] = _count("the sample rate", values["sample_rate"], 1)
        values["sample"] = True
    if "max_size" in values:
        size = values["max_size"]
        size = parse_size(size) if isinstance(size, str) else size
        values["max_size"] = _count("the maximum size in bytes", size, SMALLEST_MAX_SIZE)
    if "schedule" in values:
        from optix._record.backends import parse_schedule

        values["schedule"] = parse_schedule(values["schedule"])
    if "alert_save" in values:
        if not values["alert"]:
            raise OptixError("there is no alert to save spikes for; add --alert NAME=DURATION")
        values["alert_save"] = spike_folder(values["alert_save"])
    options = Options(**values)
    if (options.include or options.exclude) and not options.functions:
        raise OptixError("include and exclude filter the functions recorded; add --functions")
    _ = options.alert_limits  # raises for a bad one
    return options
