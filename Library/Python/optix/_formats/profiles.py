"""Other profilers' files. Each format is a module with ``recognises`` and ``read``."""

from __future__ import annotations

from optix._formats import collapsed, cprofile, gperftools, profile_text
from optix._formats.source import Source
from optix._model.data import TraceData

_FORMATS = (gperftools, cprofile, profile_text, collapsed)


def recognises(source: Source) -> bool:
    return any(module.recognises(source) for module in _FORMATS)


def read(source: Source) -> TraceData:
    data: TraceData = next(module for module in _FORMATS if module.recognises(source)).read(source)
    return data
