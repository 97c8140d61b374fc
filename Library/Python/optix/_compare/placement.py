"""The same Python function at other addresses.

Two copies of one loop can differ in speed by several percent, for as long as they live, only
because of where their bytecode lies. Timing each side at several places turns that bias into noise.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any


def _moved(code: CodeType) -> CodeType:
    inner = (_moved(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_consts=tuple(inner))


def relocated(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """A twin that shares all its state with ``function``; None if that is not Python code."""
    if isinstance(function, FunctionType):
        twin = FunctionType(
            _moved(function.__code__),
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin
    if isinstance(function, MethodType) and (inner := relocated(function.__func__)):
        return MethodType(inner, function.__self__)
    if type(function) is functools.partial and (inner := relocated(function.func)):
        return functools.partial(inner, *function.args, **function.keywords)
    return None


def calls_to_specialise(function: Callable[..., Any]) -> int:
    """The calls after which the interpreter runs a twin as fast as its original."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    steps = dis.get_instructions(code) if isinstance(code, CodeType) else ()
    # Python 3.11 counts the turns of a for loop towards that, but not those of a while loop.
    return 9 if any(step.opname.startswith("POP_JUMP_BACKWARD") for step in steps) else 2
