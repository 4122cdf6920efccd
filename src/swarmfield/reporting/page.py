"""`report`: one offline page that says what a model learned, and how far to trust it."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from swarmfield import __version__
from swarmfield.analysis.challenges import challenge
from swarmfield.analysis.evaluation import evaluate
from swarmfield.analysis.probing import probe
from swarmfield.core.binding import FieldLike, as_field, bind
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field
from swarmfield.core.progress import Monitor
from swarmfield.files import PathLike, replacing, require_file
from swarmfield.models.model import model_in
from swarmfield.io.reading import Recording, as_tracks, inspect
from swarmfield.notes import collected, once_each, printable
from swarmfield.reporting import sections
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.player import player_data
from swarmfield.reporting.verdict import verdict


def report(
    model: FieldLike,
    tracks: Recording,
    out: PathLike,
    *,
    also: Sequence[FieldLike] = (),
    horizon: float | None = None,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> str:
    """Write the report of a model on a recording as an HTML file, and return its verdict.

    Args:
        model: A Model or its folder. A known system is reported as a theory.
        also: More fits of the same data, which give the learned law a band.
        horizon: How far ahead to forecast; by default the model's own.
    """
    require_file(Path(out), ".html")
    where, monitor = choose_device(device), Monitor(shown=not quiet)
    with once_each(), collected() as notes, monitor.watching(orderly=False):
        recorded = as_tracks(tracks)
        field, tracks = bind(as_field(model, where), recorded)
        fits = [field, *(as_field(each, where) for each in also)]
        checks = challenge(field, tracks, horizon=horizon, seed=seed, device=device)
        found = Findings(model_in(field), tracks, field.order)
        work = {
            "probes": lambda: probe(fits, tracks, seed=seed, device=device),
            "scores": lambda: evaluate(field, tracks, horizon=horizon, seed=seed, device=device),
            "horizons": lambda: checks.horizons,
            "gains": lambda: checks.social_gain,
            "runs": lambda: checks.long_run,
        }
        for done, (name, find) in enumerate(work.items()):
            monitor.update("reporting", done / (len(work) + 1))
            # What the user asked for by name must not be passed over.
            asked = (name == "probes" and bool(also)) or (name == "scores" and bool(horizon))
            found.attempt(name, find, required=asked)
        monitor.update("reporting", len(work) / (len(work) + 1))
        found.diverged = found.runs is not None and checks.diverged
        headline, *reasons = verdict(found)
        content = {
            "audit": inspect(tracks).lines(),
            "scores": sections.scores(found),
            "law": sections.law(found),
            "checks": sections.checks(found, checks),
            "comparison": sections.comparison(found),
            "groups": sections.groups(found),
            "film": player_data(found),
        }
    files = [origin.source for origin in recorded.origins] or [recorded.source]
    folder = printable(_shared_folder(files))  # is left out, since a page gets passed on
    found.left_out = {part: why.replace(folder, "") for part, why in found.left_out.items()}
    name = repr(field).splitlines()[0] if isinstance(model, Field) else Path(model).resolve().name
    templates = Environment(
        loader=PackageLoader("swarmfield.reporting", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        **content,
        headline=headline,
        reasons=reasons,
        found=found,
        notes=[note.replace(folder, "") for note in notes],
        name=printable(name),
        files=[printable(file).removeprefix(folder) for file in files],
        choices=found.model.choices() if found.model else {},
        settings=asdict(found.model.record.settings) if found.model else {},
        made={"version": __version__, "seed": seed, "fits": len(fits)},
    )
    with replacing(Path(out)) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return "\n".join([headline, *reasons])


def _shared_folder(sources: list[str]) -> str:
    """With its separator; empty if there is none."""
    folder = sources[0].rpartition(os.sep)[0]
    while folder and not all(source.startswith(folder + os.sep) for source in sources):
        folder = folder.rpartition(os.sep)[0]
    return folder and folder + os.sep
