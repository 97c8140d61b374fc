def examine(name: str, settings: dict[str, str], /) -> tuple[bool, str, str, str]:
    """Whether it is installed, why it is unusable, what it was built against and what it found."""

def listen(settings: dict[str, str], /) -> str:
    """Why it failed, or nothing."""

def listen_state() -> str: ...
