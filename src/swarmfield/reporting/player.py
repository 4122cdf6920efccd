"""The recording and the simulation, packed for the script that plays them side by side."""

import base64

import numpy as np

from swarmfield.arrays import Floats, spread_evenly
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.plots.palette import SERIES
from swarmfield.reporting.plots.scenes import Film
from swarmfield.reporting.plots.view import View

_MOST_FRAMES, _MOST_DOTS = 240, 1000  # at 10 bytes a dot, two films take at most 6.5 MB


def player_data(found: Findings) -> dict[str, object] | None:
    """Coordinates are 16-bit fractions of the picture. None beyond three dimensions."""
    if found.runs is None or found.tracks.dimension > 3:
        return None
    recorded, simulated = (found.runs[name].tracks for name in ("recording", "simulation"))
    view, films = View.of(recorded), []
    times = simulated.frame_times[spread_evenly(np.arange(simulated.frame_count), _MOST_FRAMES)]
    for each in found.runs.values():
        clock = each.tracks.frame_times
        frames = np.searchsorted((clock[1:] + clock[:-1]) / 2, times)
        films.append(Film.of(each.tracks, view, frames, _MOST_DOTS, tail=3 * each.span))
    low, high = view.limits(*films[0].heads)
    # A simulation that runs away must not shrink the recording to a point.
    wide = view.limits(*films[1].heads).clip(2 * low - high, 2 * high - low)
    low, high = np.minimum(low, wide[0]), np.maximum(high, wide[1])

    def fractions(points: Floats) -> Floats:
        return np.asarray((points[:, :2] - low) / (high - low))

    def packed(film: Film) -> dict[str, object]:
        heads, tails = np.vstack(film.heads), np.vstack(film.tails)
        places = np.hstack([fractions(heads), fractions(tails)])
        # Each dot has its ends and a style: its kind, plus 8 on the far side, or 16 out of sight.
        unseen = (np.abs(places[:, :2] - 0.5) > 0.5).any(axis=1)
        styles = np.concatenate(film.kinds) + 8 * heads[:, 2] + 16 * unseen
        dots = np.column_stack([65535 * places.clip(0, 1), styles]).astype("<u2")
        return {"sizes": list(map(len, film.heads)), "dots": base64.b64encode(dots.data).decode()}

    kinds = [] if recorded.kind is None else list(map(str, recorded.kind.categories))
    shape = (high - low)[1] / (high - low)[0] if view.to_scale else 0.6
    return {
        "times": [f"{time:.6g}" if abs(time) < 1e4 else f"{time:.2f}" for time in times],
        "unit": recorded.units.time or "",
        "shape": float(shape),
        "colours": SERIES,
        "kinds": kinds if 1 < len(kinds) <= len(SERIES) else [],
        "outlines": [fractions(line).round(4).tolist() for line in view.outlines()],
        "films": list(map(packed, films)),
    }
