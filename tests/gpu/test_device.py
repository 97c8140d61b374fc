"""What needs an NVIDIA GPU. `nox -s gpu` runs these."""

import json
import sys
from pathlib import Path

import pytest

import optix

DEVICE = Path(__file__).with_name("device")
PACKAGE = Path(optix.__file__).parent


def rows_of(path):
    summary = optix.load(path).summary()
    assert summary.lost == 0
    return {row.name: row for row in summary.names if row.category != "gpu_user_annotation"}


@pytest.fixture(params=["injected", "linked"])
def spin(request, execute, tmp_path):
    """A CUDA C++ program, with or without scopes."""
    flags = []
    if request.param == "linked":
        flags = ["-DWITH_SCOPES", f"-I{PACKAGE}/include", f"-L{PACKAGE}/lib", "-lxsigma"]
        flags += [f"-Xlinker=-rpath,{PACKAGE}/lib"]
    execute("nvcc", "-std=c++17", DEVICE / "spin.cu", "-o", request.param, *flags)
    return tmp_path / request.param


def test_the_cpp_program_compiles(spin):
    assert b"_Z4spinILi80EEvv" in spin.read_bytes()


def test_a_cpp_programs_kernels_agree_with_cuda_events(spin, cli, tmp_path):
    events_ns = json.loads(cli("run", "--backend=cuda", "-o", "run.optix", "--", spin).stdout)
    rows = rows_of(tmp_path / "run.optix")
    for span, kernel in ("short", "void spin<5>()"), ("long", "void spin<80>()"):
        assert rows[kernel].calls == 10
        assert rows[kernel].total_ns == pytest.approx(events_ns[span], rel=0.02)
        if spin.name == "linked":
            assert rows[span].gpu_ns == rows[kernel].total_ns
    assert "Memset (Device)" in rows and "INVALID" not in rows

    optix.load(tmp_path / "run.optix").export(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace["deviceProperties"][0]["numSms"] > 0
    slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    calls = {e["args"]["correlation"]: e for e in slices if e["cat"] == "cuda_runtime"}
    waits = [e for e in slices if e["name"] == "cudaEventSynchronize"]
    kernels = [event for event in slices if event["cat"] == "kernel"]
    assert len({kernel["tid"] for kernel in kernels}) == 2
    # On one clock, a kernel starts after its launch, and the last ends just before its wait does.
    for kernel in kernels:
        assert kernel["ts"] > calls[kernel["args"]["correlation"]]["ts"] - 10
    ends = [max(event["ts"] + event["dur"] for event in events) for events in (kernels, waits)]
    assert -10 < ends[1] - ends[0] < 1000


def test_cupy_agrees_with_cuda_events_and_torch_profiler(execute, tmp_path):
    workload = [sys.executable, DEVICE / "workload.py"]
    measured = json.loads(execute(*workload, "optix", "run.optix").stdout)
    execute(*workload, "torch", "torch.json")
    ours, theirs = rows_of(tmp_path / "run.optix"), rows_of(tmp_path / "torch.json")

    assert ours["smooth"].calls == theirs["smooth"].calls == measured["kernels"]
    assert ours["smooth"].p50_ns == pytest.approx(theirs["smooth"].p50_ns, rel=0.05)
    assert ours["step"].gpu_ns + ours["first"].gpu_ns == ours["smooth"].total_ns
    # The events also count the microsecond or two between kernels.
    assert 0.9 < ours["step"].gpu_ns / measured["events_ns"] < 1.01


def test_torch_profiler_can_follow_us_but_not_share(python):
    result = python("""
        import optix, torch
        def work():
            torch.ones(1024, device="cuda").sum().item()

        with optix.profile("before.optix", backend="cuda") as before:
            work()
        with torch.profiler.profile() as theirs, optix.profile("during.optix") as during:
            work()
        assert before.trace.summary().devices and not during.trace.summary().devices
        assert any(event.device_time_total for event in theirs.key_averages())
    """)
    assert result.stderr.count("has subscribed to CUPTI") == 1


def test_the_program_still_chooses_its_devices(cli, script):
    source = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import cupy
        assert not cupy.cuda.is_available()
    """
    cli("run", "--backend=cuda", script(source))
