"""Results as JSON. A dataclass is an object whose keys are its fields, in order."""

from __future__ import annotations

import dataclasses
import json
import re
import sys
from typing import Any

import msgspec

_NOT_ASCII = re.compile(r"[^\x00-\x7e]+")


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise NotImplementedError(f"{type(value).__name__} has no JSON form")
    return value.tolist()


_ENCODER = msgspec.json.Encoder(enc_hook=_from_numpy)


def to_builtins(result: object) -> Any:
    """``result`` as dicts, sequences, strings and numbers."""
    return msgspec.to_builtins(result, enc_hook=_from_numpy)


def to_json(result: object) -> str:
    """``result`` as one line of ASCII, which any locale can print. NaN and infinity are null."""
    try:
        text = _ENCODER.encode(result).decode()
    except UnicodeEncodeError:
        # A path that is not UTF-8 holds lone surrogates, which JSON readers refuse.
        loose = json.dumps(to_builtins(result), ensure_ascii=False)
        text = _ENCODER.encode(json.loads(loose.encode(errors="replace"))).decode()
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)


def print_json(result: Any) -> None:
    """Write a dataclass or a dict to stdout, a row to a line, without holding the whole text."""
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    write = sys.stdout.write
    write("{")
    for position, (key, value) in enumerate(result.items()):
        write(f"{',' if position else ''}\n  {to_json(key)}: ")
        if isinstance(value, list | tuple) and value:
            for index, row in enumerate(value):
                write(f"{',' if index else '['}\n    {to_json(row)}")
            write("\n  ]")
        else:
            write(to_json(value))
    write("\n}\n")
