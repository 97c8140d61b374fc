"""A recording's percentiles, asked for while it runs."""

import time

import pytest

import optix


def test_percentiles_cost_what_is_new(tmp_path):
    def bytes_read():
        with open("/proc/thread-self/io") as file:
            return int(file.readline().split()[1])

    with optix.profile(tmp_path / "run.optix") as session:
        for _ in range(500_000):
            with optix.span("request"):
                pass
        assert session.percentiles("request").calls == 500_000
        time.sleep(0.3)  # for the last full chunks to be stored
        session.percentiles("request")
        with optix.span("request"):
            time.sleep(0.05)
        before = bytes_read()
        live = session.percentiles("request")
        assert bytes_read() - before < 500_000 < (tmp_path / "run.optix").stat().st_size / 8
    final = session.percentiles("request")
    assert live.calls == final.calls == 500_001
    for key in ("p50_ns", "p99_ns", "max_ns"):
        assert getattr(live, key) == pytest.approx(getattr(final, key), rel=0.002, abs=2)


def test_percentiles_can_cover_a_recent_window():
    with optix.profile() as session:
        with optix.span("request"):
            time.sleep(0.05)
        assert session.percentiles("request", last="1min").calls == 1
        time.sleep(1)
        with optix.span("request"):
            pass
        for last, calls in (("900ms", 1), ("1min", 2), ("10min", 2), (None, 2)):
            assert session.percentiles("request", last=last).calls == calls
        with pytest.raises(optix.OptixError, match="not a duration"):
            session.percentiles("request", last=5)
    assert session.percentiles("request", last="10min").calls == 2
    assert session.percentiles("request", last="1ns").calls == 0


@pytest.mark.parametrize("steps", [False, True])
def test_percentiles_leave_the_warm_up_out(steps):
    with optix.profile(warmup=3) as session:
        for number in range(1, 7):
            with optix.span("request"):
                pass
            if steps:
                optix.step()
            expected = session.trace.summary().names
            calls = session.percentiles("request").calls
            assert calls == (expected[0].calls if expected else 0), number
    assert calls == 3
