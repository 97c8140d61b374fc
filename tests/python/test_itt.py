import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from recordings import calls

import optix

pytestmark = pytest.mark.skipif(not optix.itt.is_available(), reason="built without ITT")


@pytest.fixture(scope="module")
def attached(tmp_path_factory):
    library = tmp_path_factory.mktemp("collector") / "collector.so"
    source = Path(__file__).with_name("logging_collector.c")
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", source, "-o", library]
    subprocess.run(command, check=True)
    return {"INTEL_LIBITTNOTIFY64": str(library)}


@pytest.mark.parametrize("recording", [False, True])
def test_spans_steps_marks_and_direct_calls_reach_a_collector(
    python, attached, tmp_path, recording
):
    program = f"""
        import optix
        if {recording}:
            optix.profile("run.optix").start()
        with optix.span("outer", n=1):
            optix.span("decorated")(abs)(0)
            optix.mark("flush")
        optix.step()
        optix.itt.range_push("direct")
        optix.itt.mark("point")
        optix.itt.range_pop()
        optix.itt.range_pop()
        optix.itt.pause()
        optix.itt.resume()
    """
    assert python(program, env=attached).stdout.splitlines() == [
        *("frame", "begin outer", "begin decorated", "end", "marker flush", "end"),
        *("frame end", "frame", "begin direct", "marker point", "end", "pause", "resume"),
    ]
    if recording:
        assert calls(tmp_path / "run.optix") == {"outer": 1, "decorated": 1}


def test_interleaved_tasks_become_overlapped_itt_tasks(python, attached):
    program = """
        import asyncio, optix
        async def request(name):
            with optix.span(name):
                await asyncio.sleep(0)
        async def main():
            await asyncio.gather(request("a"), request("b"))
        asyncio.run(main())
    """
    _, a, b, *closed = (line.split() for line in python(program, env=attached).stdout.splitlines())
    assert (a[:2], b[:2]) == (["open", "a"], ["open", "b"]) and a[2] != b[2]
    assert closed == [["close", a[2]], ["close", b[2]]]


def test_the_direct_calls_are_harmless_with_no_collector():
    with optix.profile() as session:
        optix.itt.range_push("direct")
        optix.itt.mark("point")
        optix.itt.range_pop()
        optix.itt.pause()
        optix.itt.resume()
    assert session.trace.summary().spans == 0


def test_doctor_says_whether_the_named_collector_works(cli, attached):
    def itt(path):
        return json.loads(cli("doctor", "--json", env={"INTEL_LIBITTNOTIFY64": path}).stdout)["itt"]

    working = attached["INTEL_LIBITTNOTIFY64"]
    assert itt(working) == {"built": True, "collector": working, "reason": None}
    for path, reason in [
        ("", "not set"),
        ("missing.so", "cannot be loaded"),
        (np.random.mtrand.__file__, "no ITT entry points"),
    ]:
        found = itt(path)
        assert found["collector"] is None and reason in found["reason"]
    assert "collector.so" in "".join(cli("doctor", env=attached).stdout.split())
