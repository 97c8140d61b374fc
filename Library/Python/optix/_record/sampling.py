"""``--sample``: Python and native stacks, on the spans' timeline."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from optix._errors import OptixError
from optix._model.side_files import SAMPLES
from optix._record.options import Options
from optix._record.sampler.client import Sampler
from optix._record.side_files import PerProcess

# py-spy stops the program for up to 4 ms a sample, so the rate sets the overhead.
# The default is a power of two so that the sampler can halve it.
DEFAULT_RATE = 8
# A compilation is not production, and a kernel can be over in a second.
COMPILE_RATE = 32
HIGHEST_RATE = 1000


def sample_rate(options: Options) -> int:
    default = COMPILE_RATE if options.compile else DEFAULT_RATE
    return min(options.sample_rate or default, HIGHEST_RATE)


@contextmanager
def record(options: Options, path: Path) -> Iterator[None]:
    adapts = not options.sample_rate and not options.compile
    try:
        sampler = PerProcess(partial(Sampler, sample_rate(options), adapts=adapts), path, SAMPLES)
    except OptixError as error:
        raise OptixError(f"no stacks are sampled: {error}") from error
    try:
        yield
    finally:
        sampler.stop()
