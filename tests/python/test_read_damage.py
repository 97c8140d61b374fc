"""Files as people really save them, files that are broken, and files past the limits."""

import codecs
import gzip
import json
import os
import sys
import sysconfig
import threading
import zlib

import pytest
from chrome_files import as_kineto_writes, complete, kineto_text, load, rows
from hypothesis import given, settings
from hypothesis import strategies as st

import optix

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

EVENTS = [
    complete(f'é"{{[{index}', index * 10, 5, args={"dims": [[index], {"a": "}"}]})
    for index in range(12)
]
TEXT = json.dumps({"distributedInfo": {"rank": 3}, "traceEvents": EVENTS}, ensure_ascii=False)
BARE = json.dumps(EVENTS, ensure_ascii=False)
INDENTED = json.dumps(json.loads(TEXT), indent="\t", sort_keys=True)
LOG = 'step 1\n[INFO] config [{"lr": 0.1}] {x}\n' + "a line of the log\n" * 5000
COLUMNS = ("name", "start_ns", "duration_ns", "args")


def expected(events):
    compact = {"separators": (",", ":"), "ensure_ascii": False}
    return [(e["name"], e["ts"] * 1000, 5000, json.dumps(e["args"], **compact)) for e in events]


SAVED_AGAIN = {
    "BOM": codecs.BOM_UTF8 + TEXT.encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 without a BOM": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "CRLF, tabs, sorted keys": INDENTED.replace("\n", "\r\n").encode(),
    "gzip of a BOM": gzip.compress(codecs.BOM_UTF8 + TEXT.encode()),
    "gzip in two members": gzip.compress(TEXT[:99].encode()) + gzip.compress(TEXT[99:].encode()),
    "gzip, padded": gzip.compress(TEXT.encode()) + bytes(512),
    "in a log": f"{LOG}trace: {TEXT}\n[INFO] done {{}}\n".encode(),
    "array in a log": f"{LOG}trace: {BARE}\n[INFO] done\n".encode(),
    "log lines among the events": TEXT.replace("}}, ", "}},\n[INFO] hello\n")
    .replace("}}]}", "}}\n[INFO] bye\n]}")
    .encode(),
    "unterminated array": BARE[:-1].encode() + b",\n",
    "two arrays": (json.dumps(EVENTS[:5]) + "\n" + json.dumps(EVENTS[5:])).encode(),
    "one to a line": "\n".join(map(json.dumps, EVENTS)).encode(),
    "a long header": json.dumps({"other": ["x" * 99] * 5000, "traceEvents": EVENTS}).encode(),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_saved_again_reads_the_same(tmp_path, how):
    trace = load(tmp_path, SAVED_AGAIN[how])
    assert rows(trace, *COLUMNS) == expected(EVENTS)
    summary = trace.summary()
    assert (list(summary.warnings), summary.truncated, summary.lost) == ([], False, 0)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_pipe_is_read_like_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(TEXT.encode())])
    writer.start()
    trace = optix.load(pipe)
    writer.join()
    assert rows(trace, *COLUMNS) == expected(EVENTS)


def extents(text):
    """Where each event lies in the text."""
    encoded = [json.dumps(event, ensure_ascii=False).encode() for event in EVENTS]
    return [(text.index(event), text.index(event) + len(event)) for event in encoded]


def test_a_file_cut_anywhere_gives_every_whole_event(tmp_path):
    text = TEXT.encode()
    places = extents(text)
    for size in [*range(places[0][1], places[2][1]), *range(places[-1][1] - 4, len(text))]:
        trace = load(tmp_path, text[:size])
        whole = sum(end <= size for _, end in places)
        assert rows(trace, *COLUMNS) == expected(EVENTS[:whole]), size
        summary = trace.summary()
        assert summary.truncated
        assert summary.lost == any(begin < size < end for begin, end in places), size
        assert "cut short" in summary.warnings[0]
        assert set(rows(trace, "rank")) == {3}


@seeded
@given(st.data())
def test_damage_costs_only_the_events_that_it_touches(tmp_path_factory, data):
    text = TEXT.encode()
    places = extents(text)
    begin = data.draw(st.integers(places[1][0], places[-1][1]))
    end = min(begin + data.draw(st.integers(0, 150)), len(text))
    tokens = [b'"', b"\\", b"{", b"}", b"[", b"]", b",", b":", b"\0", b"\xff", b"\n", b"1", b"x"]
    junk = b"".join(data.draw(st.lists(st.sampled_from(tokens), max_size=6)))
    trace = load(tmp_path_factory.mktemp("damage"), text[:begin] + junk + text[end:])
    found = rows(trace, *COLUMNS)
    untouched = [e for e, (a, b) in zip(EVENTS, places, strict=True) if b <= begin or a >= end]
    assert set(expected(untouched)) <= set(found)
    assert len(found) <= len(EVENTS)
    assert all(isinstance(json.loads(args or "{}"), dict) for *_, args in found)


def test_unreadable_events_are_counted(tmp_path):
    events = [as_kineto_writes("f", ts) for ts in (1, "2#", "3 3", 4)]
    hole = as_kineto_writes("f", 5).replace('"dur"', "\0" * 5)
    summary = load(tmp_path, kineto_text(*events, hole, as_kineto_writes("f", 6))).summary()
    assert (summary.spans, summary.lost, summary.truncated) == (3, 3, True)
    assert "3 events could not be read" in summary.warnings[0]


@pytest.mark.parametrize(
    "name",
    ['say "hi"', 'one " quote', 'a", "b', '{"k": "v"}', 'x["k"], y', '"', "a\tb\nc", "C:\\x\\"],
)
@pytest.mark.parametrize("broken", [(0,), (1, 2), (3,), (0, 1, 2, 3)])
def test_names_that_kineto_did_not_escape_are_mended(tmp_path, name, broken):
    names = [name if index in broken else "plain" for index in range(4)]
    after = ',\n"traceName": "C:\\Users\\"me"",\n"baseTimeNanoseconds": 7'
    trace = load(tmp_path, kineto_text(*map(as_kineto_writes, names, range(4)), after=after))
    assert rows(trace, "name", "start_ns") == list(zip(names, (7, 1007, 2007, 3007), strict=True))
    summary = trace.summary()
    assert (summary.lost, summary.truncated) == (0, False)
    assert f"mended {len(broken)} event" in summary.warnings[0]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ('"a": "say "hi"", "b": 2', {"a": 'say "hi"', "b": 2}),
        ('"a": nan, "b": -inf', {"a": None, "b": None}),
        ('"a": NaN, "b": 0.10', {"a": None, "b": 0.1}),
        ('"a": 1,', {"a": 1}),
        ('"a": ,"b": 2, "c": ["x"y"]', {"b": 2}),
        ('"a": "\\ud800"', {"a": "\ufffd"}),
    ],
)
def test_arguments_that_kineto_wrote_wrongly_are_mended(tmp_path, written, read):
    trace = load(tmp_path, kineto_text(as_kineto_writes("f", 1, written), as_kineto_writes("g", 2)))
    assert [json.loads(args) for args in rows(trace, "args")] == [read, {"External id": 1}]


def test_bytes_that_are_not_utf8_are_replaced(tmp_path):
    text = kineto_text(as_kineto_writes("a?b", 1), as_kineto_writes("c", 2, '"k": "?"'))
    trace = load(tmp_path, text.replace(b"?", b"\xff"))
    assert rows(trace, "name") == ["a\ufffdb", "c"]
    assert json.loads(rows(trace, "args")[1]) == {"k": "\ufffd"}


@pytest.mark.parametrize(("ending", "warning"), [(b"", "cut short"), (b"\xff" * 9, "damaged")])
def test_broken_gzip_gives_every_event_before_the_break(tmp_path, ending, warning):
    text = TEXT.encode()
    deflater = zlib.compressobj(wbits=31)
    start = deflater.compress(text[: extents(text)[8][0]]) + deflater.flush(zlib.Z_FULL_FLUSH)
    trace = load(tmp_path, start + ending)
    assert rows(trace, *COLUMNS) == expected(EVENTS[:8])
    assert trace.summary().truncated
    assert f"gzip data is {warning}" in trace.summary().warnings[0]


def test_a_wrong_gzip_checksum_is_reported(tmp_path):
    summary = load(tmp_path, gzip.compress(TEXT.encode())[:-8] + bytes(8)).summary()
    assert summary.spans == len(EVENTS)
    assert "checksum" in summary.warnings[0]


def test_a_second_trace_in_the_file_is_reported(tmp_path):
    summary = load(tmp_path, (TEXT + TEXT).encode()).summary()
    assert summary.spans == len(EVENTS)
    assert "second trace" in summary.warnings[0]


def nested(levels):
    return b'[{"ph":"X","ts":1,"dur":1,"args":{"a":%s%s}}]' % (b"[" * levels, b"]" * levels)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (codecs.BOM_UTF8 + b" \r\n", "is empty"),
        (b"\x1f\x8b\x08", "gzip data is cut short"),
        (b"PK\x03\x04", "unzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"some": ["json"]}', "not in a format that optix reads"),
        (b'{"traceEvents": [{"ph": "X", "na', "cut short"),
        (b'{"schemaVersion": 1, "deviceProperties": [{"id', "cut short"),
        (b'[{"ph": "X", "ts": 1e18, "dur": 1}]', "microseconds"),
        (nested(127), "limit of 128 levels"),
        (b'{"traceEvents":' + b"[" * 100_000, "limit of 128 levels"),
        (b"PERFILE2h\0\0\0", "perf script"),
        (b'{\n "$schema": "https://www.speedscope.app/file-format-schema.json",', "speedscope's"),
        (b"\nTime variable          usr      sys\n phase setup  :   0.00 (  0%)\n", "GCC's"),
        (b'<?xml version="1.0"?><!DOCTYPE svg PUBLIC "" ""><svg>', "collapsed stacks"),
        (b'{"nodes":[{"id":1,"callFrame":{"functionName":"(root)"}}]}', "V8 CPU profile"),
    ],
    ids=range(16),
)
def test_anything_else_gets_one_line_with_the_cause(tmp_path, content, cause):
    with pytest.raises(optix.OptixError, match=cause) as raised:
        load(tmp_path, content)
    assert "\n" not in str(raised.value)


def test_nesting_at_the_limit_is_read(tmp_path):
    assert load(tmp_path, nested(126)).summary().spans == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="its allocator starts above the cap"
)
@pytest.mark.parametrize(
    ("start", "filler", "megabytes", "cause"),
    [
        (b'{"traceEvents":[', b'{"ph":"i","ts":1},', 4096, "limit of 200 times"),
        (b'{"traceEvents":[{"ph":"X","name":"', b"a", 200, "limit of 64 MiB"),
    ],
    ids=["expansion", "event"],
)
def test_input_past_a_limit_is_refused_in_little_memory(
    tmp_path, python, start, filler, megabytes, cause
):
    member = gzip.compress(filler * ((1 << 20) // len(filler)))
    (tmp_path / "big").write_bytes(gzip.compress(start) + member * megabytes)
    result = python(
        """
        import resource, runpy
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
        runpy.run_module("optix", run_name="__main__")
        """,
        *("report", "big"),
        env={"OPENBLAS_NUM_THREADS": 1},
        status=2,
    )
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_an_event_that_lost_its_brackets_does_not_swallow_a_long_file(tmp_path):
    events = [json.dumps(complete("f", ts, 1, pad="x" * (1 << 20))) for ts in range(70)]
    text = '{"traceEvents":[{"ph":"X","args":{"dims":[' + ",".join(events) + "]}"
    summary = load(tmp_path, text.encode()).summary()
    assert (summary.spans, summary.lost) == (70, 1)


def test_the_zeros_that_a_crash_leaves_cost_no_whole_event(tmp_path):
    text = TEXT.encode()
    trace = load(tmp_path, text[: extents(text)[5][0] + 9] + bytes(70 << 20))
    assert rows(trace, *COLUMNS) == expected(EVENTS[:5])
    assert trace.summary().truncated


def test_damaged_arguments_in_a_killed_capture_leave_an_export_valid(python, tmp_path):
    python(
        """
        import os, optix
        with optix.profile("run.optix", backend="none"):
            for name, shape in (("whole", [1, 2]), ("hit", [123, 456]), ("later", [3])):
                with optix.span(name, shape=shape):
                    pass
            os._exit(0)
        """
    )
    path = tmp_path / "run.optix"
    path.write_bytes(path.read_bytes().replace(b"[123,", b'[1"3,'))
    trace = optix.load(path)
    trace.export(tmp_path / "out.json")
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    shapes = {event["name"]: event["args"].get("shape") for event in events if event["ph"] == "X"}
    assert [shapes[name] for name in ("whole", "hit", "later")] == [[1, 2], None, [3]]
    assert "events whose arguments are damaged, and left out: 1" in trace.summary().warnings
