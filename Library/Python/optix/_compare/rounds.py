"""Runs rounds over all inputs until the answer is known or the budget is spent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optix._compare import clock, sequential
from optix._compare.lanes import Lane
from optix._compare.sequential import Estimate

# A verdict from one instant of the machine's life, or from a plateau of warm-up, is worth little.
_MIN_NS = 100_000_000
_MIN_ROUNDS = 30
_MAX_RESTARTS = 4
_TOTALS_SLACK = math.log(1.05)


@dataclass(frozen=True)
class Finding:
    """What the rounds of some inputs say together."""

    estimate: Estimate | None
    rounds: int
    totals_agree: bool = True
    totals: float | None = None  # the log ratio of total times, where it surely disagrees

    @property
    def known(self) -> bool:
        return self.estimate is not None and self.estimate.verdict != "inconclusive"


def assess(lanes: Sequence[Lane], alpha: float, *, final: bool = False) -> Finding:
    """Every input weighs the same: a round's ratio is the geometric mean of theirs."""
    kept = [lane.kept() for lane in lanes]
    rounds = min(len(baseline) for baseline, _ in kept)
    ratios = np.mean([np.log(old[:rounds] / new[:rounds]) for old, new in kept], axis=0)
    estimate = sequential.estimate(ratios, alpha, final=final)
    if estimate is None:
        return Finding(None, rounds)
    # The median round misses a side's rare slow calls, which its user would still pay for.
    each, errors = zip(*(sequential.ratio_of_totals(*pair) for pair in kept), strict=True)
    totals, error = sum(each) / len(each), math.hypot(*errors) / len(errors)
    gap = max(estimate.low - totals, totals - estimate.high) - _TOTALS_SLACK
    if gap > 2 * error:
        return Finding(estimate.including(totals), rounds, totals_agree=False, totals=totals)
    return Finding(estimate, rounds, totals_agree=gap <= 0)


def _warm_up(lanes: Sequence[Lane], deadline: int) -> None:
    began = clock.now()
    limit = began + (deadline - began) // 5
    while cold := [lane for lane in lanes if not lane.warm]:
        if clock.now() + sum(lane.round_ns for lane in cold) > limit:
            return
        for lane in cold:
            lane.warm_up()


def _can_stop(lanes: Sequence[Lane], alpha: float, spent: int, allowed: int) -> bool:
    overall = assess(lanes, alpha)
    if overall.estimate is None or not overall.known:
        return False
    if not overall.totals_agree:
        return spent > allowed // 2
    if spent > allowed // 4:  # the verdict is in, and further detail is not worth the wait
        return True
    return (
        overall.rounds >= _MIN_ROUNDS
        and spent >= _MIN_NS
        and overall.estimate.precise
        and (len(lanes) == 1 or all(assess([lane], alpha).known for lane in lanes))
    )


def run(lanes: Sequence[Lane], deadline: int) -> float:
    """Fill the lanes with rounds. Returns the error rate to assess them at."""
    _warm_up(lanes, deadline)
    share = (deadline - clock.now()) // (6 * len(lanes))
    for lane in lanes:
        lane.scatter(share)
    began = clock.now()
    restarts, rounds, next_look = 0, 0, 1
    while clock.now() + sum(lane.round_ns for lane in lanes) <= deadline:
        for lane in lanes:
            lane.measure()
        rounds += 1
        if rounds < next_look:
            continue
        next_look = rounds + 1 + rounds // 10  # looking is valid at any time, but costs time
        late = [lane for lane in lanes if lane.sped_up()]
        if late and restarts < _MAX_RESTARTS and clock.now() < (began + deadline) // 2:
            for lane in late:
                lane.restart()
            _warm_up(late, deadline)
            restarts, rounds, next_look = restarts + 1, 0, 1
        elif _can_stop(lanes, sequential.risk(restarts), clock.now() - began, deadline - began):
            break
    return sequential.risk(restarts)
