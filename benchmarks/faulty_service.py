"""The service of bench_requests.py: the example's model and batcher, with faults on demand.

A fault that needs a second request has a number. Its culprit waits until the victim has reached the
place that was drawn for it, so that the two always meet.
"""

from __future__ import annotations

import asyncio
import gc
import json
import mmap
import os
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import service
import uvicorn
from fastapi import FastAPI

import optix

WORKERS = 2
settings: dict[str, Any] = json.loads(sys.argv[1])
app, pool = FastAPI(lifespan=service.lifespan), ThreadPoolExecutor(WORKERS)
connections: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
vocabulary, cache = asyncio.Lock(), threading.Lock()
reached: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
begun: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
heap = [[key] for key in range(settings["heap"])]


def spin(ms: float) -> None:
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        json.loads('{"a": [1, 2, 3], "b": "text"}')


def touch_pages(ms: float) -> None:
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        with mmap.mmap(-1, 2048 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
            memory[:: mmap.PAGESIZE] = bytes(2048)


def collect(ms: float) -> None:
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        gc.collect()


def read_blocking(ms: float) -> None:
    with socket.create_connection(("127.0.0.1", settings["upstream"])) as connection:
        connection.sendall(b"%f\n" % ms)
        connection.recv(1)


OWN_FAULTS: dict[str, Callable[[float], None]] = {
    "own_compute": spin,
    "page_faults": touch_pages,
    "collection": collect,
    "blocking_read": read_blocking,
}


async def upstream(ms: float) -> None:
    if not connections:
        connections.append(await asyncio.open_connection("127.0.0.1", settings["upstream"]))
    reader, writer = connection = connections.pop()
    writer.write(b"%f\n" % ms)
    await reader.readline()
    connections.append(connection)


def neighbours(how: signal.Signals) -> None:
    if settings["neighbours"]:
        os.killpg(settings["neighbours"], how)


@app.post("/predict")
async def predict(rid: int, tokens: int = 32, fault: str = "") -> float:
    if request := optix.current():
        request.set(rid=rid, tokens=tokens)
    kind, number, place, ms = json.loads(fault) if fault else ("", 0, "", 0)

    async def at(here: str) -> None:
        if here == place:
            reached[number].set()
            if kind in ("full_pool", "thread_lock", "asyncio_lock", "long_batch", "gil"):
                await begun[number].wait()
            elif kind == "preemption":
                neighbours(signal.SIGCONT)

    def in_pool() -> list[int]:
        # Were all to share the lock, they would fill the pool, and the victim might wait for that.
        with service.span("lookup"), cache if kind == "thread_lock" else threading.Lock():
            pass
        if kind in OWN_FAULTS and place == "pool":
            with service.span("expand"):
                OWN_FAULTS[kind](ms)
        return service.tokenise(tokens)

    await at("fetch")
    with service.span("fetch_user"):
        await upstream(ms if kind == "slow_upstream" else settings["upstream_ms"])
        if kind in OWN_FAULTS and place == "fetch":
            OWN_FAULTS[kind](ms)
    await at("pool")
    async with vocabulary:
        pass
    ids = await asyncio.get_running_loop().run_in_executor(pool, in_pool)
    await at("batch")
    if kind == "long_culprit":  # just ahead of its victim, or in one batch with it
        await reached[number].wait()
        begun[number].set()
        if number % 2:
            await asyncio.sleep(0)
    score = await service.batcher.predict(ids)
    if kind == "preemption":
        neighbours(signal.SIGSTOP)
    return score


@app.post("/other")
async def other(fault: str) -> None:
    kind, number, _, ms = json.loads(fault)
    loop = asyncio.get_running_loop()

    def in_thread(work: Callable[[float], None], lock: Any = None) -> None:
        with optix.span("culprit", fault=number), lock or threading.Lock():
            loop.call_soon_threadsafe(begun[number].set)
            work(ms)

    def sleep(ms: float) -> None:
        time.sleep(ms / 1000)

    await reached[number].wait()
    if kind in ("loop_blocked", "loop_busy"):
        with optix.span("culprit", fault=number):
            (sleep if kind == "loop_blocked" else spin)(ms)
    elif kind == "full_pool":
        await asyncio.gather(
            *(loop.run_in_executor(pool, in_thread, sleep) for _ in range(WORKERS))
        )
    elif kind == "thread_lock":
        await asyncio.to_thread(in_thread, sleep, cache)
    elif kind == "gil":
        await asyncio.to_thread(in_thread, spin)
    elif kind == "asyncio_lock":
        async with vocabulary, optix.span("culprit", fault=number):
            begun[number].set()
            await upstream(ms)


class _Tracing:
    """Stands in for ``optix.span``, to make the same spans with OpenTelemetry's SDK."""

    def __init__(self) -> None:
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(SpanExporter()))  # which exports nothing
        self.tracer = provider.get_tracer("service")

    @contextmanager
    def __call__(self, name: str, **attributes: Any) -> Iterator[_Tracing]:
        with self.tracer.start_as_current_span(name, attributes=attributes):
            yield self

    def link(self, *tickets: object) -> None:
        pass


def instrumented(tool: str) -> Any:
    """The application, with a span for each request."""
    if tool != "otel":
        return optix.asgi(app) if tool == "optix" else app
    vars(service)["span"] = tracing = _Tracing()

    async def traced(scope: Any, receive: Any, send: Any) -> None:
        with tracing("POST /predict", path=scope.get("path", "")):
            await app(scope, receive, send)

    return traced


@app.post("/cpu")
async def cpu() -> float:
    return time.process_time()


@app.post("/exit")
async def leave() -> None:
    server.should_exit = True


served = instrumented(settings["tool"])
config = uvicorn.Config(served, loop=settings["loop"], log_level="warning", timeout_keep_alive=600)
server = uvicorn.Server(config)
server.run([socket.socket(fileno=settings["listener"])])
