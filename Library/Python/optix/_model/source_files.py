"""Tells Python frames from native ones where a profiler gives only a file and a line."""


def is_python(path: str, line: int) -> bool:
    if path.endswith((".py", ".pyw", ".ipynb")) or path.startswith("<"):
        return True
    # A script can have no ending, but so have C++'s standard headers.
    return line > 0 and "." not in path.rpartition("/")[2] and "/include/" not in path
