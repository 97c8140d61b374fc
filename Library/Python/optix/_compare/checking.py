"""Runs both sides on one input, and compares all that they did."""

from __future__ import annotations

import contextlib
import inspect
import io
import itertools
import sys
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from optix._compare import clock
from optix._compare.arrays import EXACT, Difference, Tolerance, brief, is_array, is_tensor, to_numpy
from optix._compare.copying import Copier, reachable
from optix._compare.devices import Wait, waiter
from optix._compare.equality import first_difference
from optix._compare.result import Mismatch, Side, Stage
from optix._errors import OptixError

Function = Callable[..., Any]
SIDES: tuple[Side, Side] = ("baseline", "candidate")
FAILURES = (Exception, SystemExit)
_MAX_ITEMS = 5_000_000
_BASELINE_RETRIES = 16
_ONE_OFF_NS = 100_000_000


class Disagreement(Exception):
    """Ends a comparison."""

    def __init__(self, mismatch: Mismatch) -> None:
        self.mismatch = mismatch


@dataclass(frozen=True)
class Rules:
    tolerance: Tolerance
    check: Callable[[Any, Any], object] | None
    sync: Callable[[], object] | None


@dataclass(frozen=True)
class _Outcome:
    result: object
    error: BaseException | None
    args: tuple[Any, ...]  # as the call left them


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}({str(error)[:200]!r})"


def _is_lazy(result: object) -> bool:
    return isinstance(result, Iterator) and not isinstance(result, io.IOBase)


def _drained(function: Function) -> Function:
    """A generator has done none of its work until it is read."""
    return lambda *args: list(function(*args))


def _snapshot(value: object) -> object:
    """A copy, unless none can be made or it would not pass for the original, as with a sentinel."""
    try:
        twin = Copier(value)()
        return value if first_difference(value, twin, "", EXACT) else twin
    except Exception:
        return value


def _holds_nothing(result: object, depth: int = 4) -> bool:
    """Whether it is None, empty or all NaN, or a container of nothing else."""
    if isinstance(result, list | tuple | set | Mapping):
        parts = result.values() if isinstance(result, Mapping) else result
        return depth > 0 and all(_holds_nothing(part, depth - 1) for part in parts)
    if isinstance(result, float) or is_array(result):
        try:
            values = to_numpy(result)[0]
        except Exception:  # a foreign array's own conversion
            return False
        return not values.size or (values.dtype.kind in "fc" and bool(np.isnan(values).all()))
    return result is None


def _spoil_freed_memory(result: object) -> None:
    """Fill what the allocator would hand out next for arrays like those of ``result``.

    A kernel that leaves part of an ``np.empty`` unwritten would find the baseline's answer there.
    """
    makers: dict[tuple[int, object], Callable[[], object]] = {}
    for part in reachable(result):  # all bits set is NaN, or -1
        if isinstance(part, np.ndarray):
            makers[part.nbytes, None] = partial(np.full, part.nbytes, 0xFF, np.uint8)
        elif is_tensor(part) and part.layout == (torch := sys.modules["torch"]).strided:
            size, device = part.numel() * part.element_size(), part.device
            makers[size, device] = partial(
                torch.full, (size,), 0xFF, dtype=torch.uint8, device=device
            )
    for (size, _), make in makers.items():
        count = 8 if size < 1 << 20 else 2  # allocators keep several small blocks at hand
        spoiled = [make() for _ in range(count)]
        del spoiled


def _has_own_allocator(values: object) -> bool:
    return any(
        hasattr(type(part), "__dlpack__") and not isinstance(part, np.ndarray | np.generic)
        for part in reachable(values)
    )


@contextlib.contextmanager
def _peak(peaks: dict[Side, int], side: Side) -> Iterator[None]:
    tracing = tracemalloc.is_tracing()
    if not tracing:
        tracemalloc.start()
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    try:
        yield
        peaks[side] = tracemalloc.get_traced_memory()[1] - before
    finally:
        if not tracing:
            tracemalloc.stop()


class Case:
    """One input. ``check_first`` learns what timing needs to know about it."""

    def __init__(
        self, index: int, args: tuple[Any, ...], functions: dict[Side, Function], rules: Rules
    ) -> None:
        self.index = index
        self.args = args
        self._functions = functions
        self._rules = rules
        self._copier = Copier(args)
        self._expected: _Outcome
        self.timed = dict(functions)
        self.waits: dict[Side, Wait] = {}
        self.call_ns: dict[Side, int] = {}
        self.first_ns: dict[Side, int] = {}
        self.peaks: dict[Side, int] = {}
        self.copy_ns = 0
        self.check_ns = 0  # what checking both sides once more would take
        self.mutates = False
        self.vacuous = False  # whether the checks had nothing to compare

    @property
    def raises(self) -> BaseException | None:
        return self._expected.error

    def copy(self) -> tuple[Any, ...]:
        try:
            args: tuple[Any, ...] = self._copier()
        except Exception as error:
            raise OptixError(
                f"cannot copy input {self.index} ({error}): pass plain data, "
                "and bind what cannot be copied with functools.partial"
            ) from error
        return args

    def check_first(self, deadline: int) -> int:
        """Compare the baseline with itself, then the candidate with it.

        Returns the time that first calls spent on what later ones do not, such as compiling.
        """
        first = self._run("baseline")
        first_ns = self.first_ns = dict(self.call_ns)
        # The result may be a buffer that the next call fills again.
        self._expected = _Outcome(_snapshot(first.result), first.error, first.args)
        self.mutates = self.changed(first.args)
        self._check("before timing", deadline)
        self.vacuous = first.error is None and not self.mutates and _holds_nothing(first.result)
        first_ns["candidate"] = self.call_ns["candidate"]
        if first_ns["candidate"] > max(2 * self.call_ns["baseline"], _ONE_OFF_NS):
            self._check("before timing", deadline)
        extra = (first_ns[side] - 2 * self.call_ns[side] for side in SIDES)
        return sum(ns for ns in extra if ns > _ONE_OFF_NS)

    def check_again(self, deadline: int, *, memory: bool = False) -> None:
        """Catch a side that worked at first. These calls are not timed, so can be traced."""
        self._check("after timing", deadline, memory=memory)

    def changed(self, args: tuple[Any, ...]) -> bool:
        try:
            return first_difference(self.args, args, "args", EXACT) is not None
        except OptixError:
            return True

    def fail(self, side: Side, stage: Stage, found: Difference) -> Disagreement:
        mismatch = Mismatch(side, self.index, stage, found.where, found.detail, found.error)
        return Disagreement(mismatch)

    def _check(self, stage: Stage, deadline: int, *, memory: bool = False) -> None:
        began = clock.now()
        self._check_baseline(stage, memory=memory)
        _spoil_freed_memory(self._expected.result)
        outcome = self._run("candidate", memory=memory)
        if found := self._difference("candidate", outcome):
            # A baseline with few possible answers can agree with itself by luck.
            for _ in range(_BASELINE_RETRIES):
                if clock.now() + self.call_ns["baseline"] > began + (deadline - began) // 4:
                    break
                self._check_baseline(stage)
            raise self.fail("candidate", stage, found)
        self.mutates = self.mutates or self.changed(outcome.args)
        self.check_ns = clock.now() - began

    def _check_baseline(self, stage: Stage, *, memory: bool = False) -> None:
        if found := self._difference("baseline", self._run("baseline", memory=memory)):
            raise self.fail("baseline", stage, found)

    def _run(self, side: Side, *, memory: bool = False) -> _Outcome:
        began = clock.now()
        args = self.copy()
        copied = clock.now()
        self.copy_ns = min(self.copy_ns or copied - began, copied - began)
        result, error = None, None
        try:
            with _peak(self.peaks, side) if memory else contextlib.nullcontext():
                result = self._functions[side](*args)
                if _is_lazy(result):
                    self.timed[side] = _drained(self._functions[side])
                    result = list(itertools.islice(result, _MAX_ITEMS + 1))
            self.waits[side] = waiter((args, result), self._rules.sync)
            self.waits[side](result)
        except FAILURES as raised:
            error = raised
        self.call_ns[side] = clock.now() - copied
        if inspect.iscoroutine(result):
            result.close()
            raise OptixError(f"the {side} is async: pass lambda *args: asyncio.run(f(*args))")
        drained = self.timed[side] is not self._functions[side]
        if drained and isinstance(result, list) and len(result) > _MAX_ITEMS:
            raise OptixError(f"the {side} yields over {_MAX_ITEMS:,} items: use a smaller input")
        if memory and _has_own_allocator((args, result)):
            self.peaks.pop(side, None)  # tracemalloc saw none of the tensors
        return _Outcome(result, error, args)

    def _difference(self, side: Side, actual: _Outcome) -> Difference | None:
        expected, rules = self._expected, self._rules
        if type(expected.error) is not type(actual.error):
            shown = [
                brief(each.result) if each.error is None else f"raise {describe_error(each.error)}"
                for each in (expected, actual)
            ]
            return Difference("exception", f"expected {shown[0]}, got {shown[1]}")
        if rules.check is None or expected.error is not None:
            found = first_difference(expected.result, actual.result, "result", rules.tolerance)
        elif expected.result is None and actual.result is None:
            return _ask(rules.check, side, expected.args, actual.args, "args")
        else:
            found = _ask(rules.check, side, expected.result, actual.result, "result")
        return found or first_difference(expected.args, actual.args, "args", rules.tolerance)


def _ask(
    check: Callable[[Any, Any], object], side: Side, expected: object, actual: object, where: str
) -> Difference | None:
    """The user's check may return a truth value, or assert and return nothing."""
    try:
        answer = check(_snapshot(expected), actual)  # a check may sort in place
    except (AssertionError, ValueError) as error:  # NumPy raises the latter for unequal shapes
        return _locate(expected, actual, where, " ".join(str(error).split())[:500])
    except Exception as error:
        if side == "baseline":
            raise OptixError(
                f"check raised {describe_error(error)} on the baseline's own {where}: "
                "it must take (expected, actual), and return a truth value or assert"
            ) from error
        # It took the baseline's, so this one is of another shape or type.
        return Difference(where, f"check raised {describe_error(error)}")
    if answer is None or (answer.all() if hasattr(answer, "all") else answer):
        return None
    return _locate(expected, actual, where, "")


def _locate(expected: object, actual: object, where: str, message: str) -> Difference:
    """A failure of the user's check, at the place where the two values differ."""
    failed = f"check failed: {message}" if message else "check failed"
    for tolerance in (Tolerance(any_precision=True), replace(EXACT, any_precision=True)):
        with contextlib.suppress(OptixError):  # such values are why there is a check
            if found := first_difference(expected, actual, where, tolerance):
                return replace(found, detail=f"{found.detail}; {failed}")
    return Difference(where, f"expected {brief(expected)}, got {brief(actual)}; {failed}")
