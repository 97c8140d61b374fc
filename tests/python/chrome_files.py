"""Small Chrome traces for the readers' tests."""

import json

import optix


def complete(name, ts, dur, **more):
    return {"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur, **more}


def event(ph, name, ts, **more):
    return {"ph": ph, "name": name, "pid": 1, "tid": 1, "ts": ts, **more}


def metadata(what, name, pid, tid=0):
    return {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}}


def as_kineto_writes(name, ts, args='"External id": 1'):
    """An event in the layout of libkineto's writer, which escapes nothing."""
    return (
        f'\n  {{\n    "ph": "X", "cat": "cpu_op", "name": "{name}", "pid": 1, "tid": 1,\n'
        f'    "ts": {ts}, "dur": 2,\n    "args": {{\n      {args}\n    }}\n  }}'
    )


def kineto_text(*events, after=""):
    start = '{\n  "schemaVersion": 1,\n  "distributedInfo": {"rank": 3},\n  "traceEvents": ['
    return f"{start}{','.join(events)}\n  ]{after}\n}}".encode()


def load(folder, content, **members):
    """Opens bytes as they are, or a list of events with some top-level members."""
    if not isinstance(content, bytes):
        content = json.dumps({**members, "traceEvents": content}).encode()
    path = folder / "trace"
    path.write_bytes(content)
    return optix.load(path)


def rows(trace, *columns, table="spans"):
    """Tuples of these columns, or the values of just one."""
    found = trace.to_arrow(table).select(columns).to_pylist()
    return [row[columns[0]] if len(columns) == 1 else tuple(row.values()) for row in found]
