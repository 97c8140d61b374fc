"""Student's t distribution, the one special function that optix needs and NumPy lacks."""

import functools
import math


def _central(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) tan(angle)), which for whole degrees of freedom is a finite series."""
    odd = freedom % 2
    term = math.cos(angle) if odd else 1.0
    total = 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return 2 / math.pi * (angle + total) if odd else total


@functools.lru_cache(maxsize=256)
def critical_t(alpha: float, freedom: int) -> float:
    """The value that |T| exceeds with probability ``alpha``."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _central(middle, freedom) < 1 - alpha else (low, middle)
    return math.sqrt(freedom) * math.tan(high)
