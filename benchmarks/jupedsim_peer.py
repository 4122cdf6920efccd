"""JuPedSim on the corridor protocol, calibrated on the seven runs of width 180 alone.

Each person enters where and when they passed y = 350, or as soon after as there is room.
`python -m benchmarks.jupedsim_peer` scores the calibrated walkers, and `--calibrate` first repeats
the search that found them.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import shapely
from scipy.optimize import minimize

from benchmarks import corridors
from benchmarks.corridors import DOOR, EVERY, EXIT, FITTED, START, TESTED

_STEPS = 2  # in a frame
_PATIENCE = 90  # seconds after the last arrival
_GOAL = -6.5  # metres; beyond the edge of the exit
_NEAR = 25  # cm; more than anyone walks in two frames
_ERRORS = ["flow_error", "travel_time_error"]


@dataclass(frozen=True)
class Walkers:
    """In metres and seconds. The defaults are where the search starts.

    JuPedSim steers everyone to the middle of an exit, which squeezes a wide stream. With `lanes`,
    each person instead heads for the part of the door that matches where they entered.
    """

    model: str = "CollisionFreeSpeedModel"
    lanes: bool = True
    desired_speed: float = 1.35
    time_gap: float = 0.75
    radius: float = 0.15


# The two tie on the runs of width 180, with a `loss` of 0.085 and 0.084. The baseline is the one
# that does better on the runs of width 240, a choice that can only favour JuPedSim.
CALIBRATED = Walkers(lanes=True, desired_speed=1.259, time_gap=0.899, radius=0.148)
WITHOUT_LANES = Walkers(lanes=False, desired_speed=1.264, time_gap=0.848, radius=0.164)


def simulate(run: str, walkers: Walkers = CALIBRATED) -> pd.DataFrame:
    """A table of time, id, x and y, in cm like the recording."""
    try:
        import jupedsim as jps
    except ImportError:
        sys.exit('This benchmark runs beside a peer. Install it with: pip install ".[peers]"')
    floor = shapely.transform(shapely.from_wkt(corridors.outline(run)), lambda cm: cm / 100)
    world = jps.Simulation(model=getattr(jps, walkers.model)(), geometry=floor, dt=EVERY / _STEPS)
    stage = world.add_direct_steering_stage()
    shared = {name: getattr(walkers, name) for name in ("desired_speed", "time_gap", "radius")}
    shared |= {"journey_id": world.add_journey(jps.JourneyDescription([stage])), "stage_id": stage}
    parameters = getattr(jps, f"{walkers.model}AgentParameters")
    width, door = (cm / 100 for cm in corridors.widths(run))
    margin = walkers.radius + 0.01  # JuPedSim refuses a body that touches a wall

    waiting, ids, rows = list(_arrivals(run)), {}, []
    for frame in range(waiting[0][0], waiting[-1][0] + round(_PATIENCE / EVERY)):
        for arrival in [each for each in waiting if each[0] <= frame]:
            _, person, x, y = arrival
            place = (min(max(x, margin), width - margin), y)
            if not list(world.agents_in_range(place, 2 * margin)):
                agent = world.add_agent(parameters(position=place, **shared))
                aside = walkers.lanes * (place[0] / width - 0.5) * door
                world.agent(agent).target = (width / 2 + aside, _GOAL)
                ids[agent] = person
                waiting.remove(arrival)
        for agent in world.agents():
            x, y = agent.position
            rows.append((frame * EVERY, ids[agent.id], 100 * x, 100 * y))
            if 100 * y < EXIT:
                world.mark_agent_for_removal(agent.id)
        world.iterate(_STEPS)
        if not waiting and not world.agent_count():
            break
    return pd.DataFrame(rows, columns=["time", "id", "x", "y"])


def score(runs: Iterable[str] = TESTED, walkers: Walkers = CALIBRATED) -> pd.DataFrame:
    """A row for each run, with `corridors.measures` of its simulation, and their errors."""
    return pd.DataFrame({run: _judged(run, simulate(run, walkers)) for run in runs}).T


def loss(walkers: Walkers) -> float:
    """The mean of both errors over the runs of width 180, plus the share who never get out."""
    total = 0.0
    for run in FITTED:
        rows = simulate(run, walkers)
        near = np.abs(rows.y.to_numpy()[:, None] - [START, DOOR, EXIT]).min(axis=1) < _NEAR
        found = _judged(run, rows[near])  # the other rows would only cost PedPy time
        total += np.mean([found[name] for name in _ERRORS]) + 1 - found["out"] / found["people"]
    return float(np.nan_to_num(total / len(FITTED), nan=np.inf))


def calibrate(start: Walkers, trials: int = 25) -> Walkers:
    """Nelder and Mead's search over the desired speed, the time gap and the radius."""

    def moved(logs: np.ndarray) -> Walkers:
        values = np.exp(logs) * (start.desired_speed, start.time_gap, start.radius)
        speed, gap, radius = values.round(3).tolist()
        return replace(start, desired_speed=speed, time_gap=gap, radius=radius)

    def reported(logs: np.ndarray) -> float:
        print(f"{(value := loss(moved(logs))):.4f} {moved(logs)}", file=sys.stderr)
        return value

    simplex = np.vstack([np.zeros(3), np.diag([0.08, 0.15, 0.1])])
    options = {"initial_simplex": simplex, "maxfev": trials}
    return moved(minimize(reported, simplex[0], method="Nelder-Mead", options=options).x)


def _judged(run: str, rows: pd.DataFrame) -> dict[str, float]:
    found, recorded = corridors.measures(rows), _recorded(run)
    return found | {"people": recorded["people"]} | corridors.errors(found, recorded)


@cache
def _recorded(run: str) -> dict[str, float]:
    return corridors.measures(corridors.table(run))


@cache
def _arrivals(run: str) -> tuple[tuple[int, int, float, float], ...]:
    """The frame, the id and the place in metres of each person's last given row, by time."""
    last = corridors.given(run).groupby("id").tail(1).sort_values("time", kind="stable")
    frames = (last.time / EVERY).round().astype(int)
    return tuple(zip(frames, last.id, last.x / 100, last.y / 100, strict=True))


if __name__ == "__main__":
    for chosen in (CALIBRATED, WITHOUT_LANES):
        if "--calibrate" in sys.argv:
            chosen = calibrate(Walkers(lanes=chosen.lanes))
        scores = score(TESTED, chosen)
        print(chosen, scores.round(4).to_string(), scores[_ERRORS].mean().to_string(), sep="\n")
