"""Times both sides on one input, a round at a time."""

from __future__ import annotations

import random
import statistics
from typing import Any

import numpy as np

from optix._compare import clock, placement
from optix._compare.arrays import Difference
from optix._compare.checking import FAILURES, SIDES, Case, Disagreement, Function, describe_error
from optix._compare.result import Side, Timing
from optix._model.columns import Floats

# Long beside the clock's cost, and short beside a time slice, so that most batches are untouched.
_BATCH_NS = 250_000
_SHORTEST_BATCH_NS = 10_000
_LONG_NS = 5_000_000
_COPYING_NS = 1_000_000
_PRIMED_NS = 2_000_000
_MAX_BATCH = 20_000
_DISTURBED = 0.05  # of a batch's time
_STEADY_ROUNDS = 5
_TWINS = 12
_LATENCY_CALLS = 1000


class Lane:
    """The rounds of one input."""

    def __init__(
        self, case: Case, scheduler: clock.Scheduler, coin: random.Random, share_ns: int
    ) -> None:
        """``share_ns`` is this input's part of the budget."""
        self.case = case
        self._batch_ns = min(_BATCH_NS, max(share_ns // 200, _SHORTEST_BATCH_NS))
        self._scheduler = scheduler
        self._coin = coin
        self._batch: dict[Side, int] = dict.fromkeys(SIDES, 1)
        self._best: dict[Side, float] = {side: max(case.call_ns[side], 1) for side in SIDES}
        self._shared: tuple[Any, ...] | None = None
        self._twins: dict[Side, list[Function]] = {side: [] for side in SIDES}
        self._steady = 0
        self._rounds = self._clean = 0
        self.warmup_rounds = 0
        self.round_ns = sum(case.call_ns.values()) + 2 * case.copy_ns
        self.times: dict[Side, list[float]] = {side: [] for side in SIDES}
        self.counted: list[bool] = []
        self.disturbed: list[bool | None] = []

    @property
    def warm(self) -> bool:
        return self._steady >= _STEADY_ROUNDS

    def warm_up(self) -> None:
        """One round that is left out. Warm-up ends when neither side sets a record any more."""
        times, _ = self._round()
        improved = any(times[side] < 0.95 * self._best[side] for side in SIDES)
        self._steady = 0 if improved else self._steady + 1
        self._best = {side: min(self._best[side], times[side]) for side in SIDES}
        self.warmup_rounds += 1
        self._size_batches()

    def scatter(self, allowed_ns: int) -> None:
        """Give each side as many warm twins as there is time for."""
        timed = self.case.timed
        calls = {
            side: max(placement.calls_to_specialise(timed[side]), self._batch[side])
            for side in SIDES
        }
        count = min(_TWINS, allowed_ns // max(self._cost_ns(calls), self.round_ns))
        if count < 3:  # of two places, the median could not tell which is the odd one
            return
        for side in SIDES * count:
            if twin := placement.relocated(timed[side]):
                self._time(side, twin, self._arguments(calls[side]))
                self._twins[side].append(twin)

    def sped_up(self) -> bool:
        """Whether one side has left its warm-up's pace far behind, as when a JIT steps in late."""
        if len(self.counted) < 3:
            return False
        gains = [self._best[side] / statistics.median(self.times[side][-3:]) for side in SIDES]
        return max(gains) > 1.3 and max(gains) > 1.3 * min(gains)

    def restart(self) -> None:
        """All rounds so far turn out to be warm-up."""
        self.warmup_rounds += len(self.counted)
        self._steady = 0
        self.times = {side: [] for side in SIDES}
        self.counted, self.disturbed = [], []

    def measure(self) -> None:
        # Decided before the round, from nothing that tells the sides apart. Where clean rounds are
        # rare, disturbance is the normal state and waiting for better would use up the budget.
        choosy = 3 * self._clean >= self._rounds > 0
        times, disturbed = self._round()
        for side in SIDES:
            self.times[side].append(times[side])
        self.disturbed.append(disturbed)
        self.counted.append(not (disturbed and choosy))

    def kept(self) -> tuple[Floats, Floats]:
        """The baseline's and the candidate's time per call in the rounds that count."""
        counted = np.array(self.counted, bool)
        return np.array(self.times["baseline"])[counted], np.array(self.times["candidate"])[counted]

    def check_shared_input(self) -> None:
        if self._shared is not None and self.case.changed(self._shared):
            found = Difference("args", "changed by a later call, though not by the first")
            raise self.case.fail("candidate", "during timing", found)

    def latencies(self, allowed_ns: int) -> dict[Side, list[float]]:
        """Times of single calls. A batch's mean would hide their tail."""
        times = {side: list(self.times[side]) if self._batch[side] == 1 else [] for side in SIDES}
        deadline = clock.now() + allowed_ns
        wanted = [side for side in SIDES if self._batch[side] > 1]
        while wanted:
            for side in wanted:
                function, wait = self.case.timed[side], self.case.waits[side]
                try:
                    for args in self._arguments(min(self._batch[side], _LATENCY_CALLS // 4)):
                        began = clock.now()
                        wait(function(*args))
                        times[side].append(clock.now() - began)
                except FAILURES as error:
                    raise self._raised(side, error) from error
            wanted = [side for side in wanted if len(times[side]) < _LATENCY_CALLS]
            if clock.now() > deadline:
                break
        return times

    def timing(self, side: Side, latencies: list[float]) -> Timing:
        p50, p90, p99 = np.percentile(latencies, (50, 90, 99)).tolist()
        per_second = 1e9 / float(self.kept()[SIDES.index(side)].mean())
        peak, rounds = self.case.peaks.get(side), tuple(self.times[side])
        return Timing(p50, p90, p99, len(latencies), per_second, peak, self._batch[side], rounds)

    def _cost_ns(self, calls: dict[Side, int]) -> int:
        copy_ns = self.case.copy_ns if self.case.mutates else 0
        return round(sum(calls[side] * (self._best[side] + copy_ns) for side in SIDES))

    def _size_batches(self) -> None:
        """Batches of about equal length are equally exposed to the machine's noise."""
        fast, slow = sorted(self._best.values())
        length = min(max(self._batch_ns, slow), _LONG_NS)
        most = _MAX_BATCH
        if self.case.mutates:  # a copy for every call: bound their time, and so their memory
            most = min(most, _COPYING_NS // max(self.case.copy_ns, 1))
        for side in SIDES:
            # Close rivals get the same count, so that nothing but the code tells them apart.
            per_call = slow if slow < 1.5 * fast else self._best[side]
            self._batch[side] = max(1, min(most, round(length / per_call)))
        self.round_ns = max(self.round_ns, self._cost_ns(self._batch))

    def _arguments(self, calls: int) -> list[tuple[Any, ...]]:
        case = self.case
        if case.mutates:
            return [case.copy() for _ in range(calls)]
        if self._shared is None and case.copy_ns <= max(_BATCH_NS, *self._best.values()):
            return [case.copy()] * calls
        # Too dear to copy often, and only read. A lasting copy for each side would give one of
        # them the luckier addresses in every round.
        self._shared = self._shared or case.copy()
        return [self._shared] * calls

    def _round(self) -> tuple[dict[Side, float], bool | None]:
        began = clock.now()
        order = SIDES if self._coin.getrandbits(1) else SIDES[::-1]
        batches = {}
        for side in order:
            function = self._coin.choice(self._twins[side] or [self.case.timed[side]])
            # Untimed calls let the batch find its own code in the caches, whatever ran before.
            untimed = 1 + self._batch[side] // 8 if self._best[side] < _PRIMED_NS else 0
            arguments = self._arguments(untimed + self._batch[side])
            if untimed:
                self._time(side, function, arguments[:untimed])
            batches[side] = self._time(side, function, arguments[untimed:])
            del arguments  # the other side's copy then gets the same addresses
        losses = [lost > _DISTURBED * wall for wall, lost in batches.values() if lost is not None]
        disturbed = any(losses) if losses else None
        self._rounds += 1
        self._clean += not disturbed
        self.round_ns = clock.now() - began
        return {side: batches[side][0] / self._batch[side] for side in SIDES}, disturbed

    def _time(
        self, side: Side, function: Function, arguments: list[tuple[Any, ...]]
    ) -> tuple[int, int | None]:
        """The wall time of a batch, and how much of it the OS took."""
        wait, now = self.case.waits[side], clock.now
        *batch, last = arguments
        try:
            wait(last)  # copying may have queued work too
            before = self._scheduler.read()
            began = now()
            for args in batch:
                function(*args)
            wait(function(*last))
            wall = max(now() - began, 1)
        except FAILURES as error:
            raise self._raised(side, error) from error
        return wall, self._scheduler.lost_ns(before, wall)

    def _raised(self, side: Side, error: BaseException) -> Disagreement:
        found = Difference("exception", f"returned at first, then raised {describe_error(error)}")
        return self.case.fail(side, "during timing", found)
