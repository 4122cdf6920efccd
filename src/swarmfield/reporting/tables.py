"""The tables of a report, as text. Each has its headings in the first row, or is empty."""

import math

from swarmfield.analysis.crowd_checks import JUDGED, CrowdCheck
from swarmfield.analysis.distributions import AUTOCORRELATION
from swarmfield.analysis.individuals import TRAITS, findings_in
from swarmfield.core import Field, describe
from swarmfield.data import Tracks, Units
from swarmfield.data.inputs import TIME
from swarmfield.geometry.several import arenas_of
from swarmfield.notes import printable
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.plots.axes import unit_of
from swarmfield.reporting.plots.distributions import COMPARED

Table = list[list[str]]

# The name of each measure of a crowd, and the powers of length and time in its unit.
_MOST_INDIVIDUALS = 12
_CROWD = {
    "people": ("people", 0, 0),
    "out": ("people who got out", 0, 0),
    "crossed": ("people who crossed the line", 0, 0),
    "flow": ("flow", 0, -1),
    "travel_time": ("median travel time", 0, 1),
    "density": ("mean density", -2, 0),
    "speed": ("mean speed", 1, -1),
    "close_share": ("share who overlap", 0, 0),
}


def scores(found: Findings) -> Table:
    both = {"held out from the fit": found.held_out, "on this recording": found.scores}
    columns = {name: each.lines() for name, each in both.items() if each is not None}
    lines = dict.fromkeys(line for column in columns.values() for line in column)
    rows = [[line, *(column.get(line, "") for column in columns.values())] for line in lines]
    return [["", *columns], *rows] if rows else []


def by_kind(found: Findings) -> Table:
    """Held out from the fit, if that had kinds."""
    held_out = found.held_out and found.held_out.by_kind
    kinds = held_out or (found.scores and found.scores.by_kind) or {}
    rows = [
        [
            printable(kind),
            f"{own.forecasts:,}",
            *map(_number, (own.skill, own.linear_skill, own.social_gain)),
            " / ".join(map(_number, (own.ade, own.baseline_ade, own.linear_ade))),
            " / ".join(map(_number, (own.fde, own.baseline_fde, own.linear_fde))),
        ]
        for kind, own in kinds.items()
    ]
    distances = (f"{name}: model / baseline / linear" for name in ("ADE", "FDE"))
    headings = ["kind", "forecasts", "skill", "skill over linear", "social gain", *distances]
    return [headings, *rows] if rows else []


def departures(found: Findings, of_kinds: bool) -> Table:
    if found.realism is None:
        return []
    numbers, rows = ["recording", "simulation", "departure", "allowed"], []
    table = found.realism.departures.round({"departure": 3})
    for row in table[(table.kind != "") == of_kinds].to_dict("records"):
        name = COMPARED[row["quantity"]][0] + ", at its worst lag" * (
            row["quantity"] == AUTOCORRELATION
        )
        name = printable(f"{row['kind']}: {name}") if row["kind"] else name
        rows.append([name, *(_number(row[column]) for column in numbers), row["finding"]])
    return [["", *numbers, "finding"], *rows] if rows else []


def crowd(check: CrowdCheck, units: Units) -> Table:
    rows, several = [], check.groups["simulation"].tracks.trial_count > 1
    for quantity, (name, *powers) in _CROWD.items():
        if quantity not in check.table.index:
            continue
        written = _share if quantity == "close_share" else _number
        columns = ("recording", "simulation", "lower", "upper")
        recorded, simulated, low, high = (written(check.value(quantity, of)) for of in columns)
        spread = [f"{low} to {high}" if low != high else ""] * several
        finding = ""
        if quantity in JUDGED:
            finding = "departs" if check.departs(quantity) else "no clear departure"
            finding = finding if check.is_judged(quantity) else "too few people to tell"
        name += f" ({unit})" if (unit := unit_of(units, *powers)) else ""
        rows.append([printable(name), recorded, simulated, *spread, finding])
    return [["", "recording", "simulation", *["range of the runs"] * several, "finding"], *rows]


def outside_world(field: Field, tracks: Tracks) -> dict[str, str]:
    """What acts on the group from outside. It is empty for a closed group in one place."""
    law, arenas = describe(field), arenas_of(tracks.space)
    found = (each.found_in(tracks.columns, tracks.dimension) or each for each in law.inputs)
    inputs = [f"{e.name} ({'the clock' if e.name == TIME else f'a {e.form}'})" for e in found]
    exits = sorted({len(arena.exits) for arena in arenas})
    lines = {
        "inputs": ", ".join(inputs),
        "driven kinds": ", ".join(law.driven),
        "arenas": f"{len(arenas)}" * (len(arenas) > 1),
        "exits": (" or ".join(map(str, exits)) + " in each" * (len(arenas) > 1)) * any(exits),
    }
    return {name: printable(text) for name, text in lines.items() if text}


def conditions(found: Findings) -> Table:
    seen = found.model.record.seen.conditions if found.model else ()
    rows = [[printable(each.name), str(each)] for each in seen]
    return [["condition", "what the fit saw"], *rows] if rows else []


def _share(value: float) -> str:
    return "none" if math.isnan(value) else f"{value:.1%}"


def _number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "none"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def individuals(found: Findings) -> tuple[dict[str, str], Table] | None:
    """The findings in words, and the most influential individuals."""
    if (table := found.individuals) is None:
        return None
    rows = [["trial", "id", "kind", *TRAITS, "follows"]]
    for row in (
        table.nlargest(_MOST_INDIVIDUALS, "influence").dropna(subset="influence").to_dict("records")
    ):
        traits = [f"{row[n]:.2f} ({row[f'{n}_low']:.2f} to {row[f'{n}_high']:.2f})" for n in TRAITS]
        names = (row[name] for name in ("trial", "id", "kind", "follows"))
        *labels, follows = ("" if name is None else printable(str(name)) for name in names)
        rows.append([*labels, *traits, follows])
    return {name: printable(text) for name, text in findings_in(table).items()}, rows
