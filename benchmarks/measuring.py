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


def peak_gigabytes() -> float:
    """Of this process so far."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
