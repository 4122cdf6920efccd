"""The tables and the figures of a report."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from swarmfield import plots
from swarmfield.analysis.challenges import Challenges
from swarmfield.io.writing import with_inert_labels
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.plots.groups import QUANTITIES

_MOST_MAPS = 4  # pairs of kinds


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


def scores(found: Findings) -> dict[str, dict[str, str]]:
    columns = {"held out from the fit": found.held_out, "on this recording": found.scores}
    return {name: each.lines() for name, each in columns.items() if each is not None}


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
        caption = "With neighbours from another time, the gain should be zero or less."
        pictures.append(Picture.of("social-gain", caption, partial(plots.social_gain, challenges)))
    return pictures


def comparison(found: Findings) -> list[tuple[str, str, str, bool]]:
    return [
        (str(name).replace("_", " "), f"{row.recording:.3g}", f"{row.simulation:.3g}", row.alike)
        for name, row in found.comparison().iterrows()
    ]


def groups(found: Findings) -> list[Picture]:
    if found.runs is None:
        return []
    recorded = found.runs["recording"]
    return [
        Picture.of(name, f"{label.capitalize()}.", partial(plots.statistic, found.runs, name))
        for name, (table, label, *_) in QUANTITIES.items()
        if name != "particles" and getattr(recorded, table)[name].notna().any()
    ]
