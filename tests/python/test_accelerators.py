"""A device that its own runtime declares gets what a GPU gets."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from recordings import REPOSITORY, build_cpp, exported, names

import optix

MS = 1_000_000


def microseconds():
    """A clock with a rate and an origin of its own."""
    return time.perf_counter_ns() // 1000 + 2**63


@pytest.fixture
def trace(tmp_path):
    device = optix.Device(
        "NPU", ["math", "net"], number=2, clock=microseconds, ticks_per_second=1e6
    )
    with (
        optix.profile(tmp_path / "run.optix", backend="none") as session,
        ThreadPoolExecutor() as pool,
    ):
        with optix.span("forward"):
            first, second = device.launch(), device.launch()
        with optix.span("exchange"):
            third = device.launch()
        now = microseconds() + 1000
        pool.submit(device.report, "gemm", now, now + 3000, launch=first, m=8, of=object()).result()
        device.report("download", now + 3000, now + 4000, launch=second, kind="copy")
        device.report("ring", now + 2000, now + 7000, launch=third, stream="net", kind="collective")
        time.sleep(0.01)
    return session.trace


@pytest.mark.parametrize("through", [None, "trace.json"])
def test_its_work_counts_for_the_spans_that_launched_it(trace, tmp_path, through):
    if through:
        trace.export(tmp_path / through)
        trace = optix.load(tmp_path / through)
    summary = trace.summary()
    assert not summary.warnings
    assert (names(trace)["forward"].gpu_ns, names(trace)["exchange"].gpu_ns) == (4 * MS, 5 * MS)
    (device,) = summary.devices
    assert (device.type, device.device) == ("NPU", 2)
    assert (device.compute_ns, device.copy_ns, device.communication_ns) == (3 * MS, MS, 5 * MS)


def test_the_export_has_its_streams_and_an_arrow_from_each_launch(trace):
    events = exported(trace)
    lanes = {event["args"]["name"].strip() for event in events if event["name"] == "thread_name"}
    assert {"math", "net"} <= lanes
    assert sorted(event["ph"] for event in events if event["name"] == "ac2g") == [*"fffsss"]
    gemm, forward = (next(e for e in events if e["name"] == name) for name in ("gemm", "forward"))
    assert (gemm["args"]["m"], gemm["args"]["of"]) == (8, "<object>")
    assert 900 < gemm["ts"] - forward["ts"] < 60e6


def test_a_device_serves_one_recording_after_another():
    device, ticks = optix.Device("NPU", number=2), itertools.count(time.perf_counter_ns(), 1000)
    device.report("unrecorded", next(ticks), next(ticks), launch=device.launch())
    for _ in range(2):
        with optix.profile(backend="none") as session:
            device.report("kernel", next(ticks), next(ticks))
            device.report("backwards", 2, 1)
        summary = session.trace.summary()
        assert [(each.name, each.kernels) for each in summary.devices] == [("NPU", 1)]
        assert summary.lost == 1


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: optix.Device(""),
        lambda: optix.Device("NPU", []),
        lambda: optix.Device("NPU", number=-1),
        lambda: optix.Device("NPU", ticks_per_second=float("nan")),
        lambda: optix.Device("NPU").report("work", 0, 1, kind="dma"),
        lambda: optix.Device("NPU").report("work", 0, 1, stream="other"),
    ],
)
def test_misuse_is_an_error(misuse):
    with pytest.raises(optix.OptixError):
        misuse()


@pytest.mark.host
def test_the_examples_idle_gap_is_found(cli, tmp_path):
    build_cpp((REPOSITORY / "examples" / "executor.cpp").read_text(), tmp_path / "executor")
    cli("run", "--", "./executor")
    summary = optix.load(tmp_path / "run.optix").summary()
    (device,) = summary.devices
    (gap,) = (gap for gap in device.gaps if gap.host == "read_settings")
    assert (device.kernels, gap.queued) == (80, False) and gap.duration_ns >= 149 * MS
    assert names(tmp_path / "run.optix")["batch"].gpu_ns == device.compute_ns + device.copy_ns
