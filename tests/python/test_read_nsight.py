"""Nsight Systems' SQLite exports."""

import contextlib
import gzip
import random
import sqlite3

import pytest
from chrome_files import rows

import optix

PROCESS = (1 << 48) + (111 << 24)
THREAD = PROCESS + 112
STRINGS = [(1, "gemm"), (2, "void gemm<float>()"), (3, "cudaLaunchKernel_v7000"), (4, "main")]
WORK = "start, end, deviceId, streamId, correlationId, globalPid"

NEW = {
    "StringIds(id, value)": STRINGS,
    f"CUPTI_ACTIVITY_KIND_KERNEL({WORK}, shortName, demangledName)": [
        (30, 70, 1, 7, 9, PROCESS, 1, 2)
    ],
    f"CUPTI_ACTIVITY_KIND_MEMCPY({WORK}, bytes, copyKind, srcKind, dstKind)": [
        (70, 80, 1, 7, 10, PROCESS, 64, 1, 0, 2)
    ],
    f"CUPTI_ACTIVITY_KIND_MEMSET({WORK}, bytes)": [(80, 85, 1, 7, 11, PROCESS, 4)],
    f"CUPTI_ACTIVITY_KIND_GRAPH_TRACE({WORK}, graphId)": [(90, 100, 1, 7, 12, PROCESS, 2)],
    "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, eventClass, globalTid, correlationId, nameId)": [
        (20, 25, 0, THREAD, 9, 3)
    ],
    "NVTX_EVENTS(start, end, eventType, text, globalTid, textId)": [
        (10, None, 59, None, THREAD, 4),
        (15, 28, 59, "aten::mm, op_id = 5", THREAD, None),
        (16, 50, 60, "request", THREAD, None),
        (17, None, 34, "flush", THREAD, None),
        (0, None, 75, "a domain", THREAD, None),
    ],
    "ThreadNames(nameId, globalTid)": [(4, THREAD)],
    "MPI_RANKS(globalTid, rank)": [(THREAD, 6)],
    "TARGET_INFO_SESSION_START_TIME(utcEpochNs)": [(1_779_630_014_975_716_426,)],
    "TARGET_INFO_SYSTEM_ENV(name, value)": [("TOKEN", "hunter2")],
    "META_DATA_CAPTURE(name, value)": [("ENVIRONMENT_VARIABLE", "TOKEN=hunter2")],
}


def export(path, tables):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table, content in tables.items():
            database.execute(f"CREATE TABLE {table}")
            marks = ",".join("?" * len(content[0]))
            database.executemany(f"INSERT INTO {table.split('(')[0]} VALUES ({marks})", content)
    return path


def many_kernels(path):
    kernels = [(10 * n, 10 * n + 5, 0, 7, n, PROCESS, 1) for n in range(3000)]
    tables = {"StringIds(id, value)": STRINGS, f"CUPTI_ACTIVITY_KIND_KERNEL({WORK}, name)": kernels}
    return export(path, tables)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_an_export_gives_device_work_calls_and_ranges(tmp_path, compress):
    path = export(tmp_path / "a?b#c %41", NEW)
    path.write_bytes(content := compress(path.read_bytes()))
    trace = optix.load(path)
    assert rows(trace, "name", "kind", "duration_ns", "tid", "device", "correlation") == [
        ("void gemm<float>()", "kernel", 40, 7, 1, 9),
        ("Memcpy HtoD (Pageable -> Device)", "copy", 10, 7, 1, 10),
        ("Memset", "memset", 5, 7, 1, 11),
        ("Graph 2", "kernel", 10, 7, 1, 12),
        ("cudaLaunchKernel", "runtime", 5, 112, None, 9),
        ("main", "host", 90, 112, None, 0),
        ("aten::mm", "operator", 13, 112, None, 0),
        ("request", "host", 34, 112, None, 0),
    ]
    assert rows(trace, "start_ns")[0] == 1_779_630_014_975_716_456
    assert rows(trace, "args")[1] == '{"bytes":64}'
    assert rows(trace, "parent", "open")[4:] == [(6, False), (-1, True), (5, False), (-1, False)]
    assert set(rows(trace, "pid", "rank")) == {(111, 6)}
    assert rows(trace, "name", "thread", table="marks") == [("flush", "main")]
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


def test_the_environment_is_never_read(tmp_path, monkeypatch):
    path, tables, connect = export(tmp_path / "run.sqlite", NEW), set(), sqlite3.connect

    def watched(*args, **options):
        connection = connect(*args, **options)
        connection.set_authorizer(lambda _, table, *__: tables.add(table) or sqlite3.SQLITE_OK)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    optix.load(path)
    assert "NVTX_EVENTS" in tables
    assert not tables & {"TARGET_INFO_SYSTEM_ENV", "META_DATA_CAPTURE"}


def test_other_versions_have_other_columns_and_tables(tmp_path):
    tables = {
        "StringIds(id, value)": STRINGS,
        "CUPTI_ACTIVITY_KIND_RUNTIME_V2(start, end, globalTid, name)": [(1, 3, THREAD, 3)],
        "NVTX_EVENTS(start, end, eventType, text, globalTid)": [(2, 0, 59, "open", THREAD)],
    }
    trace = optix.load(export(tmp_path / "old.sqlite", tables))
    assert rows(trace, "name", "start_ns", "open") == [
        ("cudaLaunchKernel", 1, False),
        ("open", 2, True),
    ]


def test_nvtx_events_with_no_type_are_kept(tmp_path):
    events = [(2, 9, "range", THREAD), (3, None, "mark", THREAD)]
    tables = {"NVTX_EVENTS(start, end, text, globalTid)": events}
    trace = optix.load(export(tmp_path / "trimmed.sqlite", tables))
    assert rows(trace, "name", "duration_ns") == [("range", 7)]
    assert rows(trace, "name", table="marks") == ["mark"]


def test_an_export_cut_short_gives_the_rows_before_the_cut(tmp_path):
    path = many_kernels(tmp_path / "run.sqlite")
    path.write_bytes(path.read_bytes()[: -3 * 4096 - 100])
    trace = optix.load(path)
    starts = rows(trace, "start_ns")
    assert 2000 < len(starts) < 3000
    assert starts[:2000] == list(range(0, 20_000, 10))
    assert trace.summary().truncated
    assert "cut short" in trace.summary().warnings[0]


def test_a_damaged_page_costs_only_its_own_rows(tmp_path):
    path = many_kernels(tmp_path / "run.sqlite")
    content = bytearray(path.read_bytes())
    lost = int.from_bytes(content[8 * 4096 + 3 : 8 * 4096 + 5], "big")  # the page's count of rows
    content[8 * 4096 : 9 * 4096] = b"\xff" * 4096
    path.write_bytes(content)
    summary = optix.load(path).summary()
    assert (summary.spans, summary.lost, summary.truncated) == (3000 - lost, lost, True)


def test_random_damage_gives_a_trace_or_one_line(tmp_path):
    whole = export(tmp_path / "whole.sqlite", NEW).read_bytes()
    used = [index for index, byte in enumerate(whole) if byte]
    chance, read = random.Random(1), 0
    for _ in range(150):
        content = bytearray(whole)
        for index in chance.sample(used, 3):
            content[index] = chance.randrange(256)
        (tmp_path / "damaged").write_bytes(content)
        try:
            read += optix.load(tmp_path / "damaged").summary().spans > 0
        except optix.OptixError as error:
            assert "\n" not in str(error)
    assert read > 75


def test_a_report_gets_the_command_that_converts_it(tmp_path):
    (path := tmp_path / "my run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 2025@1\0")
    with pytest.raises(optix.OptixError, match=r"nsys export --type sqlite .*my run.nsys-rep'$"):
        optix.load(path)


@pytest.mark.parametrize(
    ("table", "cause"), [("users(id, name)", "not an Nsight"), ("StringIds(id, value)", "--trace")]
)
def test_a_database_with_no_events_says_why(tmp_path, table, cause):
    with pytest.raises(optix.OptixError, match=cause):
        optix.load(export(tmp_path / "other.db", {table: STRINGS}))
