"""A program that mixes signals, threads, forks, tasks and exits. Its seed fixes what it prints."""

import asyncio
import atexit
import gc
import multiprocessing
import os
import queue
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import optix

VALUES = [1, 2.5, "text", None, [1, [2]], {"a": (1, 2)}, 7**40, b"bytes", object(), ValueError()]
REQUEST = ContextVar("request", default=None)
AWAITED = [signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN]  # blocked in all the program's threads
ERRORS = [KeyboardInterrupt, SystemExit, TimeoutError, TypeError, StopIteration, MemoryError]


@optix.span
def work(value, depth=2):
    with optix.span("work", value=value):
        optix.mark("mark", value=value)
        optix.counter("depth", depth)
        return work(value, depth - 1) + 1 if depth else sum(range(50))


def interrupts(rng):
    """A handler raises in the midst of spans."""
    error, value, fired = rng.choice(ERRORS), rng.choice(VALUES), []

    def handler(number, frame):
        fired.append(number)
        raise error

    def until_fired():  # a function, since Python 3.13.0 leaves a loop's last jump out of a `try`
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 1e-3))
        while not fired:
            work(value)

    signal.signal(signal.SIGALRM, handler)
    for _ in range(20):
        fired.clear()
        try:
            until_fired()
            print("swallowed")
        except error:
            pass
    return error.__name__


def blocked_signal(rng):
    """A signal whose default is to kill waits for the one thread that will take it."""
    number = rng.choice(AWAITED)
    os.kill(os.getpid(), number)
    with optix.span("critical"):
        time.sleep(0.03)
    return signal.sigwait([number]), sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))


def threads(rng):
    results = queue.SimpleQueue()
    values = rng.choices(VALUES, k=rng.randint(1, 12))
    started = [threading.Thread(target=lambda v=v: results.put(work(v))) for v in values]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()
    REQUEST.set("main")
    with ThreadPoolExecutor(3) as pool, optix.span("submit"):
        failure = pool.submit(int, "x").exception()
        seen = pool.submit(REQUEST.get).result(), sum(pool.map(work, values))
    return results.qsize(), seen, failure, [thread.name for thread in threading.enumerate()]


def tasks(rng):
    shared = optix.span("shared")

    @optix.span
    async def stream(count):
        for number in range(count):
            await asyncio.sleep(0)
            yield number

    async def request(number, ending):
        REQUEST.set(number)
        async with shared, optix.span("request", number=number):
            total = sum([item async for item in stream(number)])
            if ending == "cancel":
                asyncio.current_task().cancel()
                await asyncio.sleep(60)
            elif ending == "timeout":
                await asyncio.wait_for(asyncio.Event().wait(), 0.001)
            elif ending == "raise":
                raise KeyError(number)
            return total, await asyncio.to_thread(REQUEST.get)

    async def main():
        endings = rng.choices(["return", "cancel", "timeout", "raise"], k=12)
        requests = [request(*each) for each in enumerate(endings)]
        return await asyncio.gather(*requests, return_exceptions=True)

    return asyncio.run(main())


def forks(rng):
    ending, status = rng.choice(["_exit", "signal", "exec"]), rng.randrange(100)
    with optix.span("fork"):
        if (pid := os.fork()) == 0:
            work(status)
            if ending == "exec":
                os.execvp("sh", ["sh", "-c", f"exit {status}"])
            if ending == "signal":
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(60)
            os._exit(status)
    return os.waitpid(pid, 0)[1]


def children(rng):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        total = sum(pool.map(work, range(rng.randint(1, 9))))
    code = "import sys; print(sys.argv, sys.flags, sys.path); sys.exit('bye')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    try:
        others = os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        others = None
    return total, result.returncode, result.stdout, result.stderr, others


def lifetimes(rng):
    """An argument lives no longer than its span, and a collection finds what it would have."""

    class Held:
        pass

    held, cycle = Held(), Held()
    cycle.itself = cycle
    references = weakref.ref(held), weakref.ref(cycle)
    work([held] * rng.randint(1, 3)), work(cycle)
    del held, cycle
    alive = references[0]()
    gc.collect()
    return alive, references[1](), gc.isenabled(), gc.get_threshold()


def errors(rng):
    def deep():
        with optix.span("deep"):
            deep()

    try:
        try:
            deep()
        except RecursionError as error:
            with optix.span("again", error=error):
                raise rng.choice(ERRORS)("second") from None
    except BaseException as error:
        frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        return repr(error), type(error.__context__), frames


def next_descriptors(count):
    time.sleep(0.003)
    files = [os.open(os.devnull, os.O_RDONLY) for _ in range(count)]
    for file in files:
        os.close(file)
    return files


def state(rng):
    """What a program can see of its own process."""
    handled = [signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGPROF, signal.SIGPIPE]
    count = rng.randint(1, 9)
    files = min(next_descriptors(count) for _ in range(5))  # a recording borrows one now and then
    timers = signal.getitimer(signal.ITIMER_PROF), signal.getitimer(signal.ITIMER_VIRTUAL)
    return [repr(signal.getsignal(number)) for number in handled], files, timers, sys.argv, sys.path


def finish(rng):
    ending = rng.choice(["return", "exit", "_exit", "raise", "signal", "interrupt"])
    print(ending)
    atexit.register(lambda: print("at exit", work(1)))

    def forever(value):
        while True:
            work(value)

    for value in rng.choices(VALUES, k=rng.randint(0, 3)):
        threading.Thread(target=forever, args=[value], daemon=True).start()
    with optix.span("last"):
        if ending == "exit":
            sys.exit(rng.randrange(100))
        elif ending == "_exit":
            os._exit(rng.randrange(100))
        elif ending == "raise":
            raise LookupError(ending)
        elif ending != "return":
            signal.raise_signal(signal.SIGTERM if ending == "signal" else signal.SIGINT)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.excepthook = lambda kind, error, _: print("uncaught", repr(error))
    sys.unraisablehook = lambda details: print("unraisable", repr(details.exc_value))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    rng = random.Random(int(sys.argv[1]))
    parts = [interrupts, blocked_signal, threads, tasks, forks, children, lifetimes, errors, state]
    for part in rng.sample(parts, len(parts)) + rng.sample(parts, 3):
        print(part.__name__, part(rng))
        optix.step()
    finish(rng)
