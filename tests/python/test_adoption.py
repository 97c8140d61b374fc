"""``optix.asgi`` and ``optix.otel``, on the real frameworks."""

import asyncio
import contextlib
import time

import pytest
from fastapi import APIRouter, BackgroundTasks, FastAPI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Link, set_span_in_context
from recordings import exported

import optix


async def get(app, path, method="GET", headers=()):
    sent = []

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    scope = {
        "type": "http",
        "method": method,
        "path": path,
        "query_string": b"",
        "headers": headers,
    }
    with contextlib.suppress(ZeroDivisionError):
        await app(scope, receive, send)
    return sent


def spans(trace):
    found = [e for e in exported(trace) if (e["ph"], e.get("cat")) == ("X", "user_annotation")]
    return [
        (e["name"], {key: value for key, value in e["args"].items() if "optix." not in key})
        for e in sorted(found, key=lambda event: event["ts"])
    ]


@pytest.mark.parametrize("as_middleware", [False, True])
def test_each_request_is_a_span_named_by_its_route(as_middleware):
    app, router, mounted = FastAPI(), APIRouter(), FastAPI()
    if as_middleware:
        app.add_middleware(optix.asgi)
    else:
        app = optix.asgi(app)

    @app.get("/items/{number}")
    def item(number: int):
        optix.current().set(number=number)
        return 1 / number

    router.post("/{name}")(lambda name: name)
    app.include_router(router, prefix="/models")
    mounted.get("/{page}")(lambda page: page)
    app.mount("/help", mounted)

    async def main():
        sent = await get(app, "/items/2", headers=[(b"x-request-id", b"r-1")])
        assert sent[1]["body"] == b"0.5"
        for request in (["/items/0"], ["/models/m", "POST"], ["/help/a"], ["/no/such", "BREW"]):
            await get(app, *request)

    with optix.profile(backend="none") as session:
        asyncio.run(main())
    found = spans(session.trace)
    assert [name for name, _ in found] == [
        *["GET /items/{number}"] * 2,
        *("POST /models/{name}", "GET /help/{page}", "HTTP"),
    ]
    assert found[0][1] == {"path": "/items/2", "request_id": "r-1", "number": 2, "status": 200}
    assert found[1][1].get("error") == "ZeroDivisionError"
    assert found[4][1] == {"path": "/no/such", "status": 404}


def test_a_request_has_its_name_while_it_is_open_and_ends_before_its_background_tasks():
    app, still_open = optix.asgi(FastAPI()), []

    def look():
        still_open.append([span.name for span in session.trace.summary().open_spans])

    @app.get("/jobs/{job}")
    async def job(job: str, later: BackgroundTasks):
        look()
        later.add_task(look)

    with optix.profile(backend="none") as session:
        asyncio.run(get(app, "/jobs/1"))
    assert still_open == [["GET /jobs/{job}"], []]


def test_another_framework_names_a_request_once_it_has_routed_it():
    async def app(scope, receive, send):
        scope["path_template"] = "/users/{id:int}"
        await send({"type": "http.response.start", "status": 204})

    with optix.profile(backend="none") as session:
        asyncio.run(get(optix.asgi(app), "/users/3"))
    assert spans(session.trace) == [("GET /users/{id:int}", {"path": "/users/3", "status": 204})]


def test_a_slow_opentelemetry_trace_is_explained_by_its_id(cli, tmp_path):
    provider = TracerProvider()
    provider.add_span_processor(optix.otel.SpanProcessor())
    tracer = provider.get_tracer("service")

    async def request(seconds):
        with tracer.start_as_current_span("GET", attributes={"user": "a"}) as span:
            span.update_name("GET /search")
            with tracer.start_as_current_span("query") as query:
                await asyncio.sleep(seconds)
                query.set_attribute("db.rows", 3)
        return f"{span.get_span_context().trace_id:032x}"

    async def main():
        return [await request(seconds) for seconds in [0.001] * 9 + [0.3]]

    with optix.profile(tmp_path / "otel.optix", backend="none") as session:
        trace_id = asyncio.run(main())[-1]
    (call,) = session.trace.explain("GET /search", where={"trace_id": trace_id}).outliers
    assert (call.index, call.detail, call.child.name, call.args["user"]) == (
        9,
        "awaiting",
        "query",
        "a",
    )
    assert call.tree.children[0].args["db.rows"] == 3
    text = cli("explain", "otel.optix", "GET /search", "--where", f"trace_id={trace_id}").stdout
    assert "#9 took" in text and "query" in text and text.count(trace_id) == 1


def test_opentelemetrys_links_parents_and_errors_are_kept():
    provider = TracerProvider()
    provider.add_span_processor(optix.otel.SpanProcessor())
    tracer = provider.get_tracer("service")

    async def worker(inbox):
        request = await inbox.get()
        tracer.start_span("handed over", set_span_in_context(request)).end()
        links = [Link(request.get_span_context())]
        with contextlib.suppress(KeyError), tracer.start_as_current_span("batch", links=links):
            time.sleep(0.001)
            raise KeyError

    async def main():
        task = asyncio.create_task(worker(inbox := asyncio.Queue()))
        with tracer.start_as_current_span("request") as span:
            inbox.put_nowait(span)
            await task

    with optix.profile(backend="none") as session:
        asyncio.run(main())
    children = session.trace.explain("request", call=0).outliers[0].tree.children
    assert [(each.name, each.via, each.args.get("error")) for each in children] == [
        ("handed over", "link", None),
        ("batch", "link", "KeyError"),
    ]
