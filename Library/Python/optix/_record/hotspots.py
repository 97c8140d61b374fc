"""``optix.hotspots``: where one function's or block's time went."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, ParamSpec, TypeVar, overload

from optix._errors import OptixError
from optix._record.watch import Watch

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Block:
    def __init__(self, name: str | None) -> None:
        self._name = name
        self._threads = threading.local()

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        return _decorate(function, self._name)  # type: ignore[no-any-return]

    def __enter__(self) -> None:
        caller = sys._getframe(1)
        watch = Watch(
            self._name or f"the block at line {caller.f_lineno} of {caller.f_code.co_name}"
        )
        vars(self._threads).setdefault("watches", []).append(watch)
        watch.resume()

    def __exit__(self, *exception: object) -> None:
        watch = self._threads.watches.pop()
        watch.suspend()
        watch.finish()


class _Hotspots(_Block):
    """Print, on stderr, where a function's or a block's time went.

    Use it as ``@optix.hotspots`` or ``with optix.hotspots():``, in either case with a name or
    without. It lists the top Python functions and, under a dominant native call, the native ones.
    Results and exceptions pass through unchanged.
    """

    @overload
    def __call__(self, target: str | None = None, /) -> _Block: ...
    @overload
    def __call__(self, target: Callable[_P, _R], /) -> Callable[_P, _R]: ...
    def __call__(self, target: Any = None, /) -> Any:
        return _Block(target) if target is None or isinstance(target, str) else _decorate(target)


hotspots = _Hotspots(None)


def _decorate(function: Any, name: str | None = None) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(function.__func__, name))
    if not callable(function):
        raise OptixError(f"hotspots takes a function or a name, not a {type(function).__name__}")
    title = name or getattr(function, "__qualname__", None) or repr(function)

    def plain(*args: Any, **keywords: Any) -> Any:
        with Watch(title) as watch:
            return watch.run(function, *args, **keywords)

    def generator(*args: Any, **keywords: Any) -> Any:
        with Watch(title) as watch:
            return (yield from _drive(function(*args, **keywords), watch))

    async def coroutine(*args: Any, **keywords: Any) -> Any:
        with Watch(title) as watch:
            return await _drive(function(*args, **keywords), watch)

    async def async_generator(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        with Watch(title) as watch:
            items = function(*args, **keywords)
            step = items.asend(None)
            while True:
                try:
                    item = await _drive(step, watch)
                except StopAsyncIteration:
                    return
                try:
                    step = items.asend((yield item))
                except BaseException as error:
                    step = items.athrow(error)

    kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.isgeneratorfunction, generator),
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isasyncgenfunction, async_generator),
    ]
    wrapper = next((wrapper for applies, wrapper in kinds if applies(function)), plain)
    return functools.wraps(function)(wrapper)


@types.coroutine
def _drive(steps: Any, watch: Watch) -> Generator[Any, Any, Any]:
    """``yield from steps``, watching only while it runs: not its consumer, nor other tasks."""
    advance, value = steps.send, None
    while True:
        try:
            item = watch.run(advance, value)
        except StopIteration as stop:
            return stop.value
        try:
            advance, value = steps.send, (yield item)
        except BaseException as error:
            advance, value = steps.throw, error
