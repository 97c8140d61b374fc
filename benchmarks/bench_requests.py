"""Faults planted in a FastAPI service under uvicorn, and what recording costs that service.

Arguments narrow it: any of quiet, neighbour, refused and cost; asyncio or uvloop; --seed=N;
and --keep=FOLDER, for the captures.
"""

from __future__ import annotations

import asyncio
import ctypes
import json
import os
import platform
import random
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from harness import optix_command, row
from scipy.stats import sem
from scipy.stats import t as student

import optix

# For each kind: the cause, the detail, the culprit's name, and the places where it may be planted.
KINDS = {
    "slow_upstream": ("blocked", "awaiting", None, ["fetch"]),
    "loop_blocked": ("blocked", "event_loop", "culprit", ["fetch", "pool", "batch"]),
    "loop_busy": ("blocked", "event_loop", "culprit", ["fetch", "pool", "batch"]),
    "full_pool": ("blocked", "queue", "culprit", ["pool"]),
    "long_batch": ("blocked", "queue", "batch", ["batch"]),
    "asyncio_lock": ("blocked", "lock", "culprit", ["fetch", "pool"]),
    "thread_lock": ("blocked", "lock", None, ["pool"]),
    "gil": ("blocked", "gil", "culprit", ["fetch"]),
    "blocking_read": ("blocked", "io", None, ["fetch", "pool"]),
    "long_input": ("compute", None, None, ["batch"]),
    "own_compute": ("compute", None, None, ["fetch", "pool"]),
    "collection": ("gc", None, None, ["fetch", "pool"]),
    "page_faults": ("page_faults", None, None, ["fetch", "pool"]),
    "preemption": ("preempted", None, None, ["pool"]),
}
TARGETS = {"quiet": 0.95, "neighbour": 0.90, "refused": 0.85}
TOKENS_PER_MS = 32 * 18
RECORDINGS = {"recording": [], "--sample": ["--sample"], "--no-os-events": ["--no-os-events"]}
COST_TARGETS = {"recording": 0.02, "--sample": 0.03}
TURN_S = 0.06
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Fault:
    kind: str
    number: int
    place: str
    ms: float

    def query(self, kind: str | None = None) -> str:
        place = "" if kind else self.place
        return "fault=" + quote(json.dumps([kind or self.kind, self.number, place, self.ms]))


class Client:
    def __init__(self, port: int, group: int) -> None:
        self._port, self._group = port, group
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    def signal_server(self, number: signal.Signals) -> None:
        os.killpg(self._group, number)

    async def post(self, target: str) -> bytes:
        if not self._idle:
            self._idle.append(await asyncio.open_connection("127.0.0.1", self._port))
        reader, writer = connection = self._idle.pop()
        writer.write(f"POST {target} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{target}: {head!r}")
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        self._idle.append(connection)
        return body


async def upstream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answers each line after as many milliseconds as it says."""
    with suppress(ConnectionError, asyncio.CancelledError):
        while line := await reader.readline():
            await asyncio.sleep(float(line) / 1000)
            writer.write(b"\n")
    writer.close()


def refuse_perf_events() -> None:
    """As a container's seccomp profile does."""
    number = {"x86_64": 298, "aarch64": 241}[platform.machine()]
    steps = (0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    if prctl(38, 1, 0, 0, 0) or prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0):
        raise OSError("no seccomp filter could be set")


@contextmanager
def busy_programs(number: int, *, stopped: bool) -> Iterator[int]:
    """Yields their process group."""
    programs: list[subprocess.Popen[bytes]] = []
    try:
        for _ in range(number):
            group = programs[0].pid if programs else 0
            programs.append(
                subprocess.Popen(["sh", "-c", "while :; do :; done"], process_group=group)
            )
            if stopped:
                programs[-1].send_signal(signal.SIGSTOP)
        yield programs[0].pid if programs else 0
    finally:
        for program in programs:
            program.kill()
            program.wait()


@asynccontextmanager
async def serving(
    launcher: list[Any], refused: bool = False, **settings: Any
) -> AsyncIterator[Client]:
    far_end = await asyncio.start_server(upstream, "127.0.0.1", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        settings |= {"listener": listener.fileno(), "upstream": far_end.sockets[0].getsockname()[1]}
        process = await asyncio.create_subprocess_exec(
            *launcher,
            Path(__file__).with_name("faulty_service.py"),
            json.dumps(settings),
            pass_fds=[listener.fileno()],
            preexec_fn=refuse_perf_events if refused else None,
            process_group=0,
            stdout=subprocess.DEVNULL,
            stderr=None if launcher == [sys.executable] else subprocess.DEVNULL,  # the report
        )
        client = Client(listener.getsockname()[1], process.pid)
    try:
        yield client
        client.signal_server(signal.SIGCONT)
        await client.post("/exit")
        await process.wait()
    finally:
        far_end.close()
        if process.returncode is None:
            client.signal_server(signal.SIGKILL)


async def plant(client: Client, faults: list[Fault], rng: random.Random) -> None:
    """One fault at a time, among ordinary requests that keep coming."""
    ordinary = count(1_000_000)

    async def traffic() -> None:
        while planting:
            await client.post(f"/predict?rid={next(ordinary)}&tokens={rng.choice([32, 32, 64])}")
            await asyncio.sleep(rng.expovariate(1 / 0.015))

    planting = True
    await client.post(f"/predict?rid={next(ordinary)}")
    users = [asyncio.create_task(traffic()) for _ in range(3)]
    for fault in faults:
        await asyncio.sleep(rng.uniform(0.04, 0.08))
        long = f"&tokens={int(fault.ms * TOKENS_PER_MS)}"
        targets = [
            f"/predict?rid={fault.number}&{fault.query()}" + long * (fault.kind == "long_input")
        ]
        if fault.kind == "long_batch":
            targets.append(f"/predict?rid={-fault.number}&{fault.query('long_culprit')}{long}")
        elif KINDS[fault.kind][2] or fault.kind == "thread_lock":
            targets.append(f"/other?{fault.query()}")
        first = [asyncio.create_task(client.post(target)) for target in targets[1:]]
        await asyncio.sleep(0.015 * len(first))
        await asyncio.gather(client.post(targets[0]), *first)
    planting = False
    await asyncio.gather(*users)


def grade(fault: Fault, call: Any) -> str:
    """ "right"; "wrong" if anything that it says is untrue; or else what it leaves open."""
    cause, detail, name, _ = KINDS[fault.kind]
    if call is None:
        return "not slow"
    if call.cause == "unknown":
        return "unknown"
    said = call.detail if call.cause == "blocked" else None
    if call.cause != cause or said not in (None, detail):
        return f"wrong: {call.cause}/{call.detail}"
    culprit = call.culprit
    if culprit and fault.kind == "long_batch":
        maker = culprit.request and culprit.request.args.get("rid")
        if culprit.name != name or maker not in (None, -fault.number):
            return f"wrong: behind {culprit.name} of {maker}"
        return "right" if maker else "no culprit"
    if culprit and (culprit.name, culprit.args.get("fault")) != ("culprit", fault.number):
        return f"wrong: by {culprit.name}"
    return "no detail" if said != detail else "no culprit" if name and not culprit else "right"


def accuracy(folder: Path, condition: str, loop: str, number: int, seed: int) -> None:
    rng = random.Random(f"{seed} {condition} {loop}")
    kinds = rng.sample([list(KINDS)[n % len(KINDS)] for n in range(number)], number)
    faults = [
        Fault(kind, n, rng.choice(KINDS[kind][3]), round(40 * 4 ** rng.random(), 1))
        for n, kind in enumerate(kinds, 1)
    ]
    capture = folder / f"{condition}-{loop}.optix"

    async def run(neighbours: int) -> None:
        launcher = optix_command("run", "-o", capture)
        settings = {"tool": "optix", "heap": 100_000, "upstream_ms": 2, "neighbours": neighbours}
        async with serving(launcher, condition == "refused", loop=loop, **settings) as client:
            await plant(client, faults, rng)

    steady = CORES * (condition == "neighbour")
    with busy_programs(12 * CORES, stopped=True) as group, busy_programs(steady, stopped=False):
        asyncio.run(run(group))
    result = optix.load(capture).explain("POST /predict")
    slow = {call.args.get("rid"): call for call in result.outliers}
    grades = {fault: grade(fault, slow.get(fault.number)) for fault in faults}
    right = sum(each == "right" for each in grades.values())
    wrong = sum(each.startswith("wrong") for each in grades.values())
    target = TARGETS[condition]
    row(
        f"{condition}, {loop} ({result.source})",
        f"{right} of {number} right, {wrong} wrong",
        f">= {target:.0%}, <= 2%",
        right >= target * number and wrong <= 0.02 * number,
    )
    missed = Counter((fault.kind, each) for fault, each in grades.items() if each != "right")
    for (kind, each), times in sorted(missed.items()):
        numbers = [f.number for f in faults if (f.kind, grades[f]) == (kind, each)]
        row(f"  {kind}", f"{times} {each}", f"rid={','.join(map(str, numbers[:4]))}")


async def saturate(client: Client, seconds: float) -> int:
    """The number of requests that 16 users get answered."""
    until = time.perf_counter() + seconds

    async def user() -> int:
        done = 0
        while time.perf_counter() < until:
            await client.post(f"/predict?rid={done}")
            done += 1
        return done

    return sum(await asyncio.gather(*(user() for _ in range(16))))


async def in_turns(folder: Path, loop: str, rounds: int) -> dict[str, list[tuple[float, float]]]:
    """Each server's requests a second, and CPU time for one, in each round.

    The turns are short, since the machine's speed drifts. A server is stopped between its turns, so
    that its background threads cost no other.
    """
    servers: dict[str, tuple[str, list[Any]]] = {
        "plain": ("none", [sys.executable]),
        **{
            name: ("optix", optix_command("run", *flags, "-o", folder / f"cost{number}.optix"))
            for number, (name, flags) in enumerate(RECORDINGS.items())
        },
        "OpenTelemetry": ("otel", [sys.executable]),
    }
    settings: dict[str, Any] = {"loop": loop, "heap": 0, "upstream_ms": 0, "neighbours": 0}
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in servers}
    async with AsyncExitStack() as stack:
        clients = {}
        for name, (tool, launcher) in random.sample(list(servers.items()), len(servers)):
            clients[name] = await stack.enter_async_context(
                serving(launcher, tool=tool, **settings)
            )
            await clients[name].post("/cpu")
            await saturate(clients[name], 0.5)
            clients[name].signal_server(signal.SIGSTOP)
        for _ in range(rounds):
            for name, client in random.sample(list(clients.items()), len(clients)):
                client.signal_server(signal.SIGCONT)
                used, began = float(await client.post("/cpu")), time.perf_counter()
                done = await saturate(client, TURN_S)
                rate = done / (time.perf_counter() - began)
                found[name].append((rate, (float(await client.post("/cpu")) - used) / done))
                client.signal_server(signal.SIGSTOP)
    return found


def cost(folder: Path, loop: str, starts: int, rounds: int) -> None:
    """Processes of the same code differ in speed, so the interval is over starts of the servers."""
    runs = [asyncio.run(in_turns(folder, loop, rounds)) for _ in range(starts)]
    rate, cpu = np.median([run["plain"] for run in runs], axis=(0, 1))
    row(f"plain, {loop}", f"{rate:.0f} requests/s, {cpu * 1e6:.0f} us of CPU")
    for name in (*RECORDINGS, "OpenTelemetry"):
        target = COST_TARGETS.get(name)
        ratios = np.median([np.divide(run[name], run["plain"]) for run in runs], axis=1)
        lost, more = 1 - ratios[:, 0].mean(), ratios[:, 1].mean() - 1
        low, high = student.interval(0.95, starts - 1, lost, sem(ratios[:, 0]))
        measured = f"{lost:.1%} ({low:.1%} to {high:.1%}); CPU {more:+.1%}"
        met = None if target is None or low <= target < high else high <= target
        row(f"  throughput lost, {name}", measured, f"<= {target:.0%}" if target else "", met)


def main() -> None:
    def chosen(*names: str) -> list[str]:
        return [name for name in names if name in sys.argv] or list(names)

    quick = "--quick" in sys.argv
    options = dict(each[2:].split("=", 1) for each in sys.argv if each[:2] == "--" and "=" in each)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(options.get("keep", name))
        for part in chosen(*TARGETS, "cost"):
            for loop in chosen("asyncio", "uvloop"):
                if part == "cost":
                    cost(folder, loop, *((3, 10) if quick else (10, 60)))
                else:
                    accuracy(folder, part, loop, 28 if quick else 200, int(options.get("seed", 0)))


if __name__ == "__main__":
    main()
