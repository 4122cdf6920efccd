"""The tables of a report, as text. Each has its headings in the first row, or is empty."""

from swarmfield.analysis.distributions import AUTOCORRELATION
from swarmfield.notes import printable
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.plots.distributions import COMPARED

Table = list[list[str]]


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


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"
