"""The figures and the film of a report, packed for its page."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from swarmfield import plots
from swarmfield.analysis.challenges import Challenges
from swarmfield.arrays import Floats, spread_evenly
from swarmfield.io.writing import with_inert_labels
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.plots.axes import SERIES
from swarmfield.reporting.plots.groups import QUANTITIES
from swarmfield.reporting.plots.scenes import Film, View

_MOST_MAPS = 4  # pairs of kinds
_MOST_FRAMES, _MOST_DOTS = 240, 1000  # at 10 bytes a dot, two films take at most 6.5 MB


@dataclass(frozen=True)
class Picture:
    """The figure as SVG and its numbers as CSV, both in base 64."""

    name: str
    caption: str
    svg: str
    csv: str

    @classmethod
    def of(cls, name: str, caption: str, draw: Callable[..., Axes]) -> "Picture":
        figure, svg = Figure(figsize=(4.4, 3.3), layout="constrained"), io.BytesIO()
        table = with_inert_labels(plots.numbers(draw(ax=figure.add_subplot())))
        with rc_context({"svg.hashsalt": name}):  # so that one input gives one page
            figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
        files = (svg.getvalue(), table.to_csv(index=False).encode())
        return cls(name, caption, *(base64.b64encode(each).decode() for each in files))


def law(found: Findings) -> list[Picture]:
    if (probes := found.probes) is None or probes.non_pairwise == (None,):
        return []
    curves = {
        "attraction": (plots.attraction, "One neighbour's pull. Below zero it repels."),
        "alignment": (plots.alignment, "How fast one neighbour's velocity is taken on."),
    }
    pictures = [
        Picture.of(name, caption, partial(draw, probes))
        for name, (draw, caption) in curves.items()
        if probes.curves.value[probes.curves.quantity == name].notna().any()
    ]
    known = probes.maps.dropna(subset="value")
    pairs = list(dict.fromkeys(zip(known.kind, known.neighbour_kind, strict=True)))
    for number, kinds in enumerate(pairs[:_MOST_MAPS], start=1):
        for draw in (plots.turning, plots.speeding):
            caption = f"The {draw.__name__} that a neighbour adds. The particle heads upwards."
            name = draw.__name__ + f"-{number}" * (len(pairs) > 1)
            pictures.append(Picture.of(name, caption, partial(draw, probes, kinds=kinds)))
    return pictures


def checks(found: Findings, challenges: Challenges) -> list[Picture]:
    pictures = []
    if found.horizons is not None:
        caption = "Forecast error. A useful model stays below the baselines."
        pictures.append(Picture.of("horizons", caption, partial(plots.forecast_error, challenges)))
    if found.gains is not None:
        caption = "With neighbours shuffled in from another time, the gain should be zero or less."
        pictures.append(Picture.of("social-gain", caption, partial(plots.social_gain, challenges)))
    return pictures


def groups(found: Findings) -> list[Picture]:
    if found.runs is None:
        return []
    recorded = found.runs["recording"]
    return [
        Picture.of(name, f"{label.capitalize()}.", partial(plots.statistic, found.runs, name))
        for name, (table, label, *_) in QUANTITIES.items()
        if name != "particles" and getattr(recorded, table)[name].notna().any()
    ]


def films(found: Findings) -> dict[str, object] | None:
    """The recording and the simulation, for player.js. None beyond three dimensions.

    Coordinates are 16-bit fractions of the picture.
    """
    if found.runs is None or found.tracks.dimension > 3:
        return None
    recorded, simulated = (found.runs[name].tracks for name in ("recording", "simulation"))
    view, both = View.of(recorded), []
    times = simulated.frame_times[spread_evenly(np.arange(simulated.frame_count), _MOST_FRAMES)]
    for each in found.runs.values():
        clock = each.tracks.frame_times
        frames = np.searchsorted((clock[1:] + clock[:-1]) / 2, times)
        both.append(Film.of(each.tracks, view, frames, _MOST_DOTS, tail=3 * each.span))
    low, high = view.limits(*both[0].heads)
    # A simulation that runs away must not shrink the recording to a point.
    wide = view.limits(*both[1].heads).clip(2 * low - high, 2 * high - low)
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
        "films": list(map(packed, both)),
    }
