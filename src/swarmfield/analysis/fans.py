"""Fans: many forecasts from one recorded moment, beside the paths that were then taken."""

from dataclasses import dataclass

import numpy as np
import torch

from swarmfield.analysis.long_runs import pairs_in_frame
from swarmfield.arrays import Floats, Ints, rms, spread_evenly
from swarmfield.core import Field, cut_window, describe, law_of, replaced
from swarmfield.dynamics.forecasts import Forecasts
from swarmfield.dynamics.paths import drawn_paths, expected_path
from swarmfield.dynamics.scenario import with_rows

_PAIRS = 1.5e6  # evaluations behind the draws of one fan, unless the fewest take more
_FEWEST_DRAWS, _MOST_DRAWS = 8, 30
_USUAL_STEPS = 100  # of a field that has no step of its own
_MOST_OUTPUTS, _MOST_SHOWN = 24, 5
# In lengths of a path: how far from the first particle the others may start, and how near to any.
_VIEW, _APART = 2.0, 0.5


@dataclass(frozen=True)
class Fan:
    """For a few particles of a group that was forecast as a whole.

    Paths are displacements from the start, (..., particles, times, d), and include the start.
    """

    rows: Ints
    past_leads: Floats  # the times, counted from the start
    leads: Floats
    past: Floats  # NaN from before a particle was seen
    recorded: Floats
    expected: Floats
    draws: Floats  # none for a law without noise

    @classmethod
    def of(cls, field: Field, plan: Forecasts, origin: int, device: torch.device) -> "Fan":
        """From one of the plan's origins, given by its place among them."""
        motion, tracks, frame = plan.motion, plan.motion.tracks, int(plan.origins[origin])
        group, ahead = plan.clouds[origin][plan.clouds[origin] >= 0], int(plan.ahead[frame])
        shown = _shown(plan, group, ahead)
        rows, start = group[shown], float(tracks.frame_times[frame])
        frames = spread_evenly(np.arange(ahead + 1), _MOST_OUTPUTS + 1)
        leads = tracks.frame_times[frame + frames] - start
        earlier = -frames[frames <= motion.segments.before[rows].max()][::-1]
        past = motion.moved(rows[:, None], earlier)[0]
        past[-earlier > motion.segments.before[rows, None]] = np.nan

        law, cloud = law_of(field, tracks, group), cut_window(motion, group[None], device).cloud
        law = replaced(law, step=plan.step) if plan.step else law
        count, outputs = draw_count(field, plan), leads[1:].tolist()
        scenario = plan.scenario
        cloud = with_rows(cloud, group[None]) if scenario else cloud
        run = (law, cloud, start, outputs)
        paths = expected_path(*run, count // 4, plan.seed + 1, scenario=scenario)[None]
        if field.noise:
            paths = np.concatenate([paths, drawn_paths(*run, count, plan.seed, scenario)])
        paths = paths[:, :, 0][:, :, shown, : tracks.dimension].swapaxes(1, 2)
        paths = np.pad(paths, [(0, 0), (0, 0), (1, 0), (0, 0)])
        recorded = motion.moved(rows[:, None], frames)[0]
        past_leads = tracks.frame_times[frame + earlier] - start
        return cls(rows, past_leads, leads, past, recorded, paths[0], paths[1:])


def draw_count(field: Field, plan: Forecasts) -> int:
    return int(np.clip(_affordable_draws(field, plan), _FEWEST_DRAWS, _MOST_DRAWS))


def fan_origins(field: Field, plan: Forecasts, most: int) -> Ints:
    """Places among the plan's origins, spread evenly. No forecast has a say in the choice."""
    count = int(np.clip(3 * _affordable_draws(field, plan) / _FEWEST_DRAWS, 1, most))
    scored = (plan.clouds >= 0) & plan.followed[plan.clouds]
    needed = np.maximum(plan.ahead[plan.origins, None], describe(field).memory)
    with_past = scored & (plan.motion.segments.before[plan.clouds] >= needed)
    usable = np.flatnonzero((with_past if with_past.any() else scored).any(axis=1))
    return np.unique(usable[((np.arange(count) + 0.5) / count * len(usable)).astype(np.int64)])


def _affordable_draws(field: Field, plan: Forecasts) -> float:
    step = field.step or plan.step
    steps = plan.horizon / step + 1 if step else _USUAL_STEPS
    return _PAIRS / steps / pairs_in_frame(field, plan.motion.tracks)


def _shown(plan: Forecasts, group: Ints, ahead: int) -> Ints:
    """Places in the group: near enough for their paths to be seen, and apart within that view.

    The first is nearest to the middle of the group, and every kind in view has one.
    """
    tracks, places = plan.motion.tracks, np.flatnonzero(plan.followed[group])
    rows = group[places]
    x, moved = tracks.positions[rows], plan.motion.moved(rows, ahead)[0]
    chosen = [int(np.linalg.norm(x - np.median(x, axis=0), axis=1).argmin())]
    gaps = np.linalg.norm(x - x[chosen[0]], axis=1)  # as drawn, so not through a periodic edge
    length = rms(moved[gaps.argsort()[: 2 * _MOST_SHOWN]])
    view = max(_VIEW * length, np.sort(gaps)[:3][-1])
    gaps[gaps > view] = -1
    kinds = np.zeros_like(rows) if plan.motion.kinds is None else plan.motion.kinds[rows]
    while len(chosen) < _MOST_SHOWN and gaps.max() > 0:
        new_kind = (gaps > 0) & ~np.isin(kinds, kinds[chosen])
        if len(chosen) > 1 and not new_kind.any() and gaps.max() < _APART * length:
            break
        chosen.append(int((gaps + 3 * view * new_kind).argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(x - x[chosen[-1]], axis=1))
    return np.asarray(places[chosen])
