import runpy
from pathlib import Path

# The fixtures cli, execute, python and script.
globals().update(
    (name, value)
    for name, value in runpy.run_path(str(Path(__file__).parents[1] / "python/conftest.py")).items()
    if not name.startswith("_")
)
