"""A plug-in registered in libkineto comes out in optix.profile's trace. CTest runs this."""

import json
import tempfile
import threading
import time
from pathlib import Path

import optix


def record(folder, seconds=0.0, **options):
    session = optix.profile(folder / "run.optix", backend="cpu", **options)
    with session, optix.span("mine"):
        time.sleep(seconds)
    session.trace.export(folder / "trace.json")
    text = (folder / "trace.json").read_text(encoding="utf-8")
    return json.loads(text, parse_constant=lambda word: 1 / 0), session.trace.summary()


with tempfile.TemporaryDirectory() as name:
    trace, summary = record(Path(name))
    events = {event["name"]: event for event in trace["traceEvents"] if event["ph"] in "Xi"}

    kernel, call = events["plugin_kernel"], events["pluginLaunch"]
    assert (kernel["cat"], kernel["args"]["device"], kernel["tid"]) == ("kernel", 3, 7), kernel
    assert abs(kernel["dur"] - 30) < 0.1 and abs(kernel["ts"] - call["ts"] - 2) < 0.1, kernel
    assert kernel["args"]["grid"] == [4, 1, 1]
    assert kernel["args"]["correlation"] == call["args"]["correlation"] != 0
    assert call["tid"] == threading.get_native_id() == events["mine"]["tid"]
    assert 0 < events["mine"]["ts"] - call["ts"] < 5e6
    assert events["plugin_instant"]["ph"] == "i"
    assert 'a "quote"' in events['say "hi"\tC:\\dir\ufffd']["args"]["metadata"]
    assert trace["deviceProperties"] == [{"id": 3, "name": "Plug-in device"}]
    assert not summary.warnings, summary.warnings

    # A plug-in gives up its events only when stopped, so each window leaves a gap.
    trace, summary = record(Path(name), seconds=5.5, activities=["kernels"])
    calls = {row.name: row.calls for row in summary.names}
    assert calls.pop("plugin_kernel") >= 2 and calls == {"mine": 1}, calls
    assert any("gap" in warning for warning in summary.warnings), summary.warnings
