"""Time and memory."""

import resource
import sys
import time
from collections.abc import Callable


def fastest(work: Callable[[], object], repeats: int = 3) -> float:
    """The least of some timings, in seconds."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def peak_gigabytes(children: bool = False) -> float:
    """Of this process so far, or of the largest that it started."""
    peak = resource.getrusage(
        resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF
    ).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
