from typing import Any, TypeVar

_Event = TypeVar("_Event")

NEEDS_MORE: int
ENDED: int
CLOSED: int
TOO_DEEP: int
DAMAGED: int
MARKED: int
APART: int
MAX_DEPTH: int
NO_TIME: int

def scan(text: bytes | bytearray | memoryview, final: bool, /) -> tuple[bytes, int, int]: ...
def nanoseconds(events: list[Any], field: str, /) -> bytes: ...

class Combinations:
    def __init__(self, type: type, fields: tuple[str, ...], /) -> None: ...
    def number(self, events: list[_Event], /) -> tuple[bytes, list[_Event]]: ...
