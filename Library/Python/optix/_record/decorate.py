"""``optix.span`` as a decorator. The probe module calls in here once for each function."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from optix._native import probe

# A tuple of the keys, then the values: the form in which the probe module keeps them.
_Arguments = tuple[Any, ...] | None
_Function = Callable[..., Any]


def make_span(name: str, arguments: _Arguments) -> probe.Span:
    keys, *values = arguments or ((),)
    return probe.span(name, **dict(zip(keys, values, strict=True)))


def _around_coroutine(function: _Function, span: Callable[[], probe.Span]) -> _Function:
    async def wrapper(*args: Any, **keywords: Any) -> Any:
        with span():
            return await function(*args, **keywords)

    return wrapper


def _around_generator(function: _Function, span: Callable[[], probe.Span]) -> _Function:
    def wrapper(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        with span():
            return (yield from function(*args, **keywords))

    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return types.coroutine(wrapper) if flags & inspect.CO_ITERABLE_COROUTINE else wrapper


def _around_async_generator(function: _Function, span: Callable[[], probe.Span]) -> _Function:
    # There is no `yield from` for these, so values and exceptions are passed in by hand.
    async def wrapper(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        with span():
            inner = function(*args, **keywords)
            advance = inner.asend(None)
            while True:
                try:
                    value = await advance
                except StopAsyncIteration:
                    return
                try:
                    sent = yield value
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    advance = inner.athrow(error)
                else:
                    advance = inner.asend(sent)

    return wrapper


def decorate(function: Any, name: str | None, arguments: _Arguments) -> Any:
    """``function`` with a span around each call; for a generator, from first item to last."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, name, arguments))
    if isinstance(function, type) or not callable(function):
        raise TypeError(
            f"optix.span decorates functions, not {type(function).__name__} objects; "
            "put it directly above a def"
        )
    if name is None:
        name = str(getattr(function, "__qualname__", type(function).__qualname__))
    span = functools.partial(make_span, name, arguments)
    if inspect.iscoroutinefunction(function):
        wrapper = _around_coroutine(function, span)
    elif inspect.isasyncgenfunction(function):
        wrapper = _around_async_generator(function, span)
    elif inspect.isgeneratorfunction(function):
        wrapper = _around_generator(function, span)
    else:
        wrapper = probe.Wrapper(function, name, arguments)
    return functools.update_wrapper(wrapper, function)


def reduce(wrapper: object, function: _Function, name: str, arguments: _Arguments) -> object:
    """Pickle a wrapper by name, as functions are, or else as the function that it wraps."""
    qualified = getattr(wrapper, "__qualname__", "")
    found: object = sys.modules.get(getattr(wrapper, "__module__", ""))
    for part in qualified.split("."):
        found = getattr(found, part, None)
    return qualified if found is wrapper else (decorate, (function, name, arguments))
