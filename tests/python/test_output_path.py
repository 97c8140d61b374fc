"""What the path given to a recording becomes."""

import gzip
import json
import os
import subprocess
import sys

import pytest
from recordings import calls

import optix

WITH_A_CHILD = """
    import os, optix
    with optix.span("parent"):
        if os.fork() == 0:
            with optix.span("child"):
                pass
            os._exit(0)
        os.wait()
"""


def span_names(text):
    events = json.loads(text)["traceEvents"]
    return sorted(event["name"] for event in events if event.get("cat") == "user_annotation")


def test_run_writes_json_to_a_json_name(cli, script, tmp_path):
    program = script(WITH_A_CHILD)
    for _ in range(2):  # the second replaces the first
        assert "Saved out/0.json\n" in cli("run", "-o", "out/{rank}.json", program).stderr
    assert os.listdir(tmp_path / "out") == ["0.json"]
    assert span_names((tmp_path / "out" / "0.json").read_text()) == ["child", "parent"]


def test_profile_writes_json_to_a_json_name(tmp_path):
    path, seen = tmp_path / "trace.json.gz", []
    session = optix.profile(path, on_trace=lambda trace: seen.append(path.exists()))
    for name in ("first", "second"):
        with session, optix.span(name):
            pass
    assert (session.path, seen, os.listdir(tmp_path)) == (path, [True, True], [path.name])
    assert span_names(gzip.decompress(path.read_bytes())) == ["second"]
    assert calls(session.trace) == {"second": 1}


def test_the_capture_stays_if_its_json_cannot_be_written(tmp_path, capfd):
    with optix.profile(tmp_path / "trace.json") as session, optix.span("kept"):
        (tmp_path / "trace.json").mkdir()
    assert session.path == tmp_path / "trace.json.optix"
    assert str(session.path) in capfd.readouterr().err
    assert calls(session.path) == {"kept": 1}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("settings.json", "left as it is"),
        ("new/", "is a folder"),
        ("spans.csv", "optix export"),
        ("run.optix.gz", "optix export"),
        ("run.speedscope.json", "optix export"),
        ("a\0.optix", "not a path"),
    ],
)
def test_a_path_that_cannot_hold_what_it_promises_is_refused(tmp_path, name, message):
    (tmp_path / "settings.json").write_text('{"mine": 1}')
    with pytest.raises(optix.OptixError, match=message):
        optix.profile(f"{tmp_path}/{name}").start()
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


@pytest.mark.parametrize("name", ["run.optix", "run.json"])
def test_runs_that_start_together_keep_apart(cli, script, tmp_path, name):
    program = script("import optix, sys; optix.span(sys.argv[1])(abs)(0)")
    late = f"echo; read go; exec {sys.executable} {program} first"
    with subprocess.Popen(
        [sys.executable, "-m", "optix", "run", "-o", f"out/{name}", "--", "sh", "-c", late],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as first:
        first.stdout.readline()
        assert "{rank}" in cli("run", "-o", f"out/{name}", program, "second").stderr
    second, first = sorted((tmp_path / "out").iterdir())
    assert (first.name, second.suffix) == (name, first.suffix)
    assert (calls(first), calls(second)) == ({"first": 1}, {"second": 1})


def test_ranks_that_start_recording_together_keep_apart(python, tmp_path):
    python("""
        import multiprocessing, optix

        def rank(barrier):
            session = optix.profile("out/run.optix", backend="none", os_events=False)
            barrier.wait()
            with session, optix.span("work"):
                barrier.wait()

        forking = multiprocessing.get_context("fork")
        barrier = forking.Barrier(4)
        for _ in range(4):
            forking.Process(target=rank, args=[barrier]).start()
    """)
    assert [calls(path) for path in (tmp_path / "out").iterdir()] == [{"work": 1}] * 4
