import argparse
import json
import resource
import sys
import time

from benchmarks import mean_field, reading, school, simulated, steering, surroundings

BENCHMARKS = {
    "flock": simulated.flock,
    "normalised": simulated.normalised,
    "current": simulated.current,
    "noisy": simulated.noisy,
    "brownian": simulated.brownian,
    "periodic": surroundings.periodic,
    "chase": surroundings.chase,
    "density": surroundings.density,
    "wall": surroundings.wall,
    "school": school.school,
    "mill-rollout": school.mill_rollout,
    "paper-flock": mean_field.paper_flock,
    "two-layer": mean_field.two_layer,
    "snapshots": mean_field.snapshots,
    "estimators": mean_field.estimators,
    "swirl": steering.swirl,
    "split": steering.split,
    "turns": steering.turns,
    "reading": reading.reading,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("name", choices=BENCHMARKS)
parser.add_argument("--seed", type=int, default=0, help="of the data and of the fit")
arguments = parser.parse_args()

began = time.monotonic()
figures = BENCHMARKS[arguments.name](arguments.seed)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
figures["peak memory, GB"] = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
figures["wall time, s"] = time.monotonic() - began
for name, value in figures.items():
    print(
        f"{name:<52}{value:.3g}" if isinstance(value, float) else f"{name:<52}{json.dumps(value)}"
    )
