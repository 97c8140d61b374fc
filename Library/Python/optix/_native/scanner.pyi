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
def nanoseconds(texts: bytes, /) -> bytes: ...
