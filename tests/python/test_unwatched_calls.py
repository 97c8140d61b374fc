"""Calls that do not have a thread or a watched task to themselves are not blamed for its time."""

import asyncio
import queue
import sys
import threading

import pytest
from recordings import spin

import optix

LONG = 0.2
# On a busy machine, a lack of CPU may be the true cause.
NO_BLAME = ("unknown", "preempted")


def causes(program):
    """The last request, explained, and the cause that its alert gave."""
    events = queue.SimpleQueue()
    alert = optix.alert("request", over=f"{LONG}s", callback=events.put)
    with optix.profile(backend="none") as session:
        program()
        while not (event := events.get(timeout=30)).args["last"]:
            pass
    alert.cancel()
    (call,) = session.trace.explain("request", where={"last": True}).outliers
    return call, event


@pytest.mark.parametrize("in_task", [False, True])
def test_a_generator_is_not_blamed_for_anothers_compute(in_task):
    def stream(last, seconds):
        with optix.span("request", last=last):
            yield
            spin(seconds)
            yield

    def program():
        for pair in range(8):
            streams = stream(pair == 7, 0), stream(False, LONG * (pair == 7))
            for each in streams * 3:
                next(each, None)

    async def task():
        program()

    call, event = causes((lambda: asyncio.run(task())) if in_task else program)
    assert call.cause in NO_BLAME and event.cause in NO_BLAME


@pytest.mark.skipif(sys.platform != "linux", reason="needs the scheduler's events")
@pytest.mark.parametrize("linked", [False, True])
def test_a_span_that_ends_on_another_thread_is_explained_by_its_links_alone(linked):
    def finish(request, ticket, seconds):
        with optix.span("work") as span:
            span.link(ticket if linked else None)
            spin(seconds)
        request.__exit__(None, None, None)

    def program():
        for call in range(8):
            request = optix.span("request", last=call == 7).__enter__()
            job = request, optix.current(), LONG if call == 7 else 0.001
            thread = threading.Thread(target=finish, args=job)
            thread.start()
            thread.join()

    call, event = causes(program)
    assert call.cause in (("compute", "preempted") if linked else ("unknown",))
    assert (call.parts_ns["blocked"] is None) != linked
    if not event.open:  # until it ends, nothing says that it has moved
        assert event.cause in (("compute", "preempted") if linked else ("unknown",))


def test_a_trio_task_is_not_blamed_for_anothers_compute(python, tmp_path):
    python("""
import time, trio, optix

async def request(hog):
    with optix.span("request", hog=hog):
        await trio.sleep(0.005)

async def spin(seconds):
    await trio.sleep(0.001)
    with optix.span("other"):
        end = time.thread_time() + seconds
        while time.thread_time() < end: pass

async def main():
    for call in range(10):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request, call == 9)
            await trio.sleep(0)
            nursery.start_soon(spin, 0.3 * (call == 9))

with optix.profile("run.optix", backend="none"):
    trio.run(main)
""")
    (call,) = optix.load(tmp_path / "run.optix").explain("request", where={"hog": True}).outliers
    assert [stretch.state for stretch in call.path] == ["unknown"]
    assert call.cause in NO_BLAME and not call.tree.children
