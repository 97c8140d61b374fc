import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest
from trace_files import US, by_name, save, save_job, span, training

import optix


def test_the_rank_that_the_others_wait_for_is_the_straggler(tmp_path):
    ranks = {rank: training(slowest=700) for rank in range(4)}
    ranks[2] = training(compute=600, slowest=700)
    summary = optix.load(save_job(tmp_path, ranks)).summary()
    assert [rank.rank for rank in summary.ranks] == [0, 1, 2, 3]
    assert [rank.collective_wait_ns // US for rank in summary.ranks] == [900, 900, 0, 900]
    assert [rank.collective_ns // US for rank in summary.ranks] == [1050, 1050, 150, 1050]
    assert {(rank.step.count, rank.step.p50_ns) for rank in summary.ranks} == {(3, 760 * US)}
    assert [(step.number, step.count) for step in summary.ranks[0].steps] == [
        (1, 1),
        (2, 1),
        (3, 1),
    ]
    slow = summary.straggler
    assert (slow.rank, slow.evidence, slow.delay_ns) == (2, "collectives", 900 * US)
    assert (slow.cause, slow.cause_ns, slow.name) == ("gpu_compute", 900 * US, "gemm")
    assert summary.findings[0].startswith("The straggler is rank 2")
    assert [device.rank for device in summary.devices] == [0, 1, 2, 3]
    assert (summary.spans, by_name(summary)["gemm"].calls, summary.warnings) == (72, 12, ())


def test_a_slow_host_is_named_with_its_span(tmp_path):
    ranks = {0: training(slowest=900), 1: training(load=600, slowest=900)}
    slow = optix.load(save_job(tmp_path, ranks)).summary().straggler
    assert (slow.rank, slow.cause, slow.name, slow.name_ns) == (1, "host", "load", 1500 * US)


def test_clocks_that_disagree_do_not_matter(tmp_path):
    ahead = [{**event, "ts": event["ts"] + 10**7} for event in training(slowest=700)]
    ranks = {0: training(compute=600, slowest=700), 1: ahead}
    assert optix.load(save_job(tmp_path, ranks)).summary().straggler.rank == 0


def test_a_folder_keeps_the_findings_of_every_rank(cli, tmp_path):
    def calls(name):
        times = [9_000 if call == 10 else 1_000 for call in range(20)]
        return [span(name, 10_000 * n, t, cat="user_annotation") for n, t in enumerate(times)]

    job = save_job(tmp_path / "job", {r: calls("rare" if r == 49 else "usual") for r in range(50)})
    findings = optix.load(job).summary().findings
    assert [finding.partition(":")[0] for finding in findings] == [
        f"In rank {r}" for r in range(50)
    ]
    printed = cli("report", job).stdout
    assert "In rank 49: 1 of 20 `rare` calls was slow" in printed
    assert "... and 10 more findings (--json lists all)" in printed


def test_equal_ranks_have_no_straggler(tmp_path):
    assert (
        optix.load(save_job(tmp_path, {0: training(), 1: training()})).summary().straggler is None
    )


def test_without_collectives_the_slowest_steps_decide(tmp_path):
    def steps(length):
        names = [(f"ProfilerStep#{n}", "work") for n in range(300)]
        return [span(name, 1000 * n, length) for n, pair in enumerate(names) for name in pair]

    summary = optix.load(
        save_job(tmp_path, {0: steps(100), 1: steps(150), 2: steps(100)})
    ).summary()
    slow = summary.straggler
    assert (slow.rank, slow.evidence, slow.delay_ns, slow.name) == (1, "steps", 15000 * US, "work")
    assert summary.ranks[1].collective_wait_ns is None
    rows = summary.ranks[1].steps
    assert [(row.number, row.count) for row in rows] == [(n, 4) for n in range(0, 300, 4)]
    assert {row.duration_ns for row in rows} == {150 * US}


@pytest.mark.host
def test_missing_broken_and_unnumbered_files_do_not_stop_the_rest(cli, tmp_path):
    folder = save_job(tmp_path / "job", {0: training(), 3: training()}, world_size=6)
    (folder / "worker1.json").write_bytes(b"\0garbage")
    (folder / "worker2.json").symlink_to("gone")
    save(folder / "plain.json", training())
    got = json.loads(cli("report", folder, "--json").stdout)
    assert [rank["rank"] for rank in got["ranks"]] == [0, 3, None]
    assert got["devices"][2]["source"] == str(folder / "plain.json")
    first, second, missing = got["warnings"]
    assert "worker1.json" in first
    assert "worker2.json" in second
    assert missing == "4 of 6 ranks missing: 1-2, 4-5"
    assert "plain.json" in cli("report", folder).stdout


def test_a_folder_with_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(optix.OptixError, match="holds no files"):
        optix.load(tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(optix.OptixError, match=r"notes\.txt"):
        optix.load(tmp_path)


def test_traces_are_found_in_subfolders_and_a_rank_s_cycles_are_joined(tmp_path):
    (tmp_path / "README").write_text("a job")
    for cycle, steps in enumerate([(1, 2), (11, 12)]):
        save_job(tmp_path / f"cycle{cycle}", {rank: training(steps=steps) for rank in range(2)})
    summary = optix.load(tmp_path).summary()
    assert [[step.number for step in rank.steps] for rank in summary.ranks] == [[1, 2, 11, 12]] * 2
    assert (summary.ranks[0].step.count, summary.warnings) == (4, ())


def test_the_cycles_of_one_process_with_no_rank_have_no_straggler(tmp_path):
    for first, length in ((1, 900), (11, 100)):
        steps = [span(f"ProfilerStep#{n}", 1000 * n, length) for n in (first, first + 1)]
        save(tmp_path / f"cycle{first}.json", steps)
    summary = optix.load(tmp_path).summary()
    assert [[step.number for step in rank.steps] for rank in summary.ranks] == [[1, 2, 11, 12]]
    assert (summary.straggler, summary.warnings) == (None, ())
    save(tmp_path / "other.json", [span("ProfilerStep#21", 0, 100, pid=200)])
    assert len(optix.load(tmp_path).summary().ranks) == 2


def test_two_runs_in_one_folder_are_pointed_out(tmp_path):
    for run in "ab":
        save_job(tmp_path / run, {0: training()})
    assert "several files claim rank 0" in optix.load(tmp_path).summary().warnings[0]


def test_a_job_s_percentiles_are_within_a_percent(tmp_path):
    draw = random.Random(2)
    times = [[int(draw.lognormvariate(8, 1)) for _ in range(500)] for _ in range(4)]
    ranks = {r: [span("a", i * 10**6, t) for i, t in enumerate(times[r])] for r in range(4)}
    [row] = optix.load(save_job(tmp_path, ranks)).summary().names
    ordered = sorted(time * US for rank in times for time in rank)
    assert (row.calls, row.total_ns, row.max_ns) == (2000, sum(ordered), ordered[-1])
    assert ordered[999] <= row.p50_ns <= ordered[999] * 1.01
    assert ordered[1979] <= row.p99_ns <= ordered[1979] * 1.01


def test_a_window_counts_from_the_start_of_the_job(cli, tmp_path):
    save_job(tmp_path / "job", {0: [span("late", 5000, 10)], 1: [span("early", 0, 10)]})
    got = json.loads(cli("report", "job", "--json", "--to", "1ms").stdout)
    assert [row["name"] for row in got["names"]] == ["early"]


def test_the_merged_timeline_holds_every_rank_apart(tmp_path):
    ranks = {0: training(slowest=700), 1: training(compute=600, slowest=700)}
    job = optix.load(save_job(tmp_path / "job", ranks))
    job.export(tmp_path / "merged.json")
    events = json.loads((tmp_path / "merged.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event.get("name") == "load"}) == 2
    assert len({event["pid"] for event in events if event.get("name") == "gemm"}) == 2
    merged = optix.load(tmp_path / "merged.json").summary()
    assert merged.spans == job.summary().spans
    assert by_name(merged)["gemm"].total_ns == 2700 * US


def test_a_job_is_a_page_from_the_command_and_in_a_notebook(cli, tmp_path):
    save_job(tmp_path / "job", {0: training(slowest=700), 1: training(compute=600, slowest=700)})
    for _ in range(2):  # the page of the first run is no obstacle to the second
        cli("report", "job", "--html", "job/page.html")
    assert "The straggler is rank 1" in (tmp_path / "job/page.html").read_text(encoding="utf-8")
    assert "The straggler is rank 1" in optix.load(tmp_path / "job")._repr_html_()


@pytest.mark.host
def test_two_real_ranks_add_up(data, tmp_path):
    files = sorted((data / "traces").glob("kineto_job_rank*"))
    for file in files:
        (tmp_path / file.name).symlink_to(file)
    summary = optix.load(tmp_path).summary()
    assert summary.spans == 4811 + 4676
    assert [[step.duration_ns // US for step in rank.steps] for rank in summary.ranks] == [
        [607312, 622928],
        [607904, 630639],
    ]
    assert [rank.collective_ns // US for rank in summary.ranks] == [396199, 379053]
    assert (summary.straggler.rank, summary.straggler.cause) == (1, "gpu_compute")
    assert "split_embedding_backward" in summary.straggler.name


def test_child_processes_give_what_one_process_gives(cli, tmp_path):
    folder = save_job(tmp_path / "job", {r: training(compute=300 - r) for r in range(7)})
    alone = cli("report", "job", "--json").stdout
    with (folder / "worker0.json").open("a") as file:
        file.write(" " * 3_000_000)  # enough input to be worth starting children for
    assert cli("report", "job", "--json").stdout == alone


def test_a_script_with_no_main_guard_can_load_a_folder(python, tmp_path):
    folder = save_job(tmp_path / "job", {0: training(), 1: training()})
    with (folder / "worker0.json").open("a") as file:
        file.write(" " * 3_000_000)
    result = python("import optix; print('once'); print(optix.load('job').summary().spans)")
    assert result.stdout.split() == ["once", "36"]


RANKS_OF_ONE_RUN = """
import multiprocessing, os, time
import optix

def train(barrier):
    barrier.wait()  # however long each took to start
    for _ in range(3):
        with optix.span("load"):
            time.sleep(0.2 if os.environ["RANK"] == "1" else 0)
        with optix.span("barrier"):
            barrier.wait()
        optix.step()

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    with optix.profile("job/run.optix", backend="none"):
        workers = [context.Process(target=train, args=[barrier]) for _ in range(2)]
        for rank, worker in enumerate(workers):
            os.environ["RANK"] = str(rank)
            worker.start()
        for worker in workers:
            worker.join()
"""


def test_the_ranks_of_one_recorded_run_are_a_job_by_its_file_or_its_folder(python, tmp_path):
    (tmp_path / "job").mkdir()
    python(RANKS_OF_ONE_RUN)
    for path in ("job/run.optix", "job"):
        summary = optix.load(tmp_path / path).summary()
        assert (summary.spans, summary.warnings) == (12, ())
        assert [(rank.rank, rank.step.count) for rank in summary.ranks] == [(0, 3), (1, 3)]
        assert (summary.straggler.rank, summary.straggler.name) == (1, "load")


SCHEDULER = """
import asyncio, distributed
async def serve():
    async with distributed.Scheduler(
        host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0"
    ) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
# With a file to write, the worker reads two ranks, says so there, and hangs in the third.
WORKER = """
import asyncio, pathlib, sys, time, distributed
from optix._job import tasks
open_file, calls = tasks.open_file, []
def load_slowly(*args, **options):
    calls.append(args)
    if len(calls) == 3 and sys.argv[2:]:
        pathlib.Path(sys.argv[2]).touch()
        time.sleep(600)
    return open_file(*args, **options)
tasks.open_file = load_slowly
async def serve():
    async with distributed.Worker(
        sys.argv[1], nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as worker:
        print("ready", flush=True)
        await worker.finished()
asyncio.run(serve())
"""


@pytest.mark.peer("distributed")
def test_a_cluster_gives_the_same_report_when_a_worker_is_killed_midway(cli, tmp_path):
    folder = save_job(tmp_path / "job", {r: training(compute=300 - r) for r in range(32)})
    (folder / "worker5.json").write_text("broken")
    midway, processes = tmp_path / "midway", []

    def start(*arguments):
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
        command = [sys.executable, *map(str, arguments)]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        )
        return processes[-1]

    try:
        address = start("-c", SCHEDULER).stdout.readline().strip()
        doomed, survivor = start("-c", WORKER, address, midway), start("-c", WORKER, address)
        assert doomed.stdout.readline() == survivor.stdout.readline() == "ready\n"
        report = start("-m", "optix", "report", folder, "--json", "--scheduler", address)
        while not midway.exists():
            assert report.poll() is None
            time.sleep(0.05)
        doomed.send_signal(signal.SIGKILL)
        out, _ = report.communicate(timeout=120)
    finally:
        for process in processes:
            with process:
                process.kill()
    assert report.returncode == 0
    assert len(json.loads(out)["ranks"]) == 31
    assert out == cli("report", folder, "--json").stdout


@pytest.mark.peer("distributed")
def test_an_address_that_is_no_scheduler_gets_one_line(cli, tmp_path):
    save_job(tmp_path / "job", {0: training()})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        [line] = cli("report", "job", "--scheduler", address, status=2).stderr.splitlines()
    assert "tcp://HOST:PORT" in line
