"""What recording costs a CuPy loop, beside torch.profiler. `nox -s gpu` runs it."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[2] / "benchmarks"))

from harness import interleaved, row  # noqa: E402


def wall_ns(profiler):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, HERE / "workload.py", profiler, f"{folder}/trace"]
        return json.loads(subprocess.check_output(command))["wall_ns"]


times = interleaved({name: partial(wall_ns, name) for name in ("none", "optix", "torch")}, rounds=5)
ours, theirs = (times[name] / times["none"] - 1 for name in ("optix", "torch"))
measured = f"{ours:+.1%}; torch.profiler {theirs:+.1%}"
row("A CuPy loop, recorded", measured, "at most 2% slower", ours <= 0.02)
