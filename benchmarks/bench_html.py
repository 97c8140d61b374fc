"""The HTML report of a million spans: its size, how soon it is drawn, and its outliers."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import measure, optix_command, row
from playwright.sync_api import Browser, sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The number of names, and the share of calls that are slow.
CASES = {"typical": (20, 0.01), "45% slow": (1, 0.45), "5,000 names": (5_000, 0.01)}
NOTE_READY = """new MutationObserver(() => (window.readyAt = performance.now()))
    .observe(document, { subtree: true, attributeFilter: ["data-ready"] })"""
DRAWN = "() => document.querySelector('.latency .chart')?.dataset.drawn"
SLOW_POINTS = """async () => JSON.parse(await unpack("blocks")).flat()
    .find((block) => block.type === "latency").series.flatMap((series) => series.groups)
    .reduce((sum, group) => sum + (group.slow ? group.ns.length : 0), 0)"""


def write_trace(path: Path, spans: int, names: int, slow_share: float) -> int:
    """Write a Chrome trace, and return the number of slow calls in it."""
    rng = np.random.default_rng(0)
    slow = rng.random(spans) < slow_share
    duration = rng.uniform(80, 120, spans) * np.where(slow, rng.uniform(10, 100, spans), 1)
    start = np.cumsum(duration + rng.uniform(1, 50, spans)) - duration
    name = rng.integers(names, size=spans)
    with path.open("w") as file:
        file.write("[")
        for n, ts, dur in zip(name.tolist(), start.tolist(), duration.tolist(), strict=True):
            file.write(
                f'{{"ph":"X","pid":1,"tid":1,"name":"op{n}","ts":{ts:.3f},"dur":{dur:.3f}}},'
            )
        file.write("{}]")
    return int(slow.sum())


def load(browser: Browser, path: Path) -> tuple[float, float, int]:
    """Seconds until the tables are there, and the first chart too; and the page's slow calls."""
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(NOTE_READY)
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_function(DRAWN, polling=10, timeout=120_000)
        seconds = time.perf_counter() - began
        return page.evaluate("readyAt") / 1000, seconds, page.evaluate(SLOW_POINTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    spans = 100_000 if quick else 1_000_000
    chromium = os.environ.get("OPTIX_TEST_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        raise SystemExit("no chromium on PATH; install it, or name one in OPTIX_TEST_CHROMIUM")
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=FLAGS, chromium_sandbox=not root
        )
        trace, page = Path(folder, "trace.json"), Path(folder, "page.html")
        for case, (names, slow_share) in CASES.items():
            slow = write_trace(trace, spans, names, slow_share)
            usage = measure(optix_command("report", trace, "--html", page))
            loads = [load(browser, page) for _ in range(1 if quick else 5)]
            tables, times, kept = zip(*loads, strict=True)
            size, seconds = page.stat().st_size / 1e6, statistics.median(times)
            what = f"HTML, {spans:,} spans, {case}"
            row(f"{what}: write", f"{usage.seconds:.1f} s, reading included")
            row(f"{what}: size", f"{size:.1f} MB", "under 10 MB", size < 10)
            row(f"{what}: tables", f"{statistics.median(tables):.2f} s")
            row(f"{what}: load", f"{seconds:.2f} s", "under 2 s", seconds < 2)
            row(f"{what}: outliers", f"{kept[0]:,} of {slow:,}", "all", kept[0] == slow)


if __name__ == "__main__":
    main()
