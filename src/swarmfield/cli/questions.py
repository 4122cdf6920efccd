"""The commands that ask about a law: its formula, its individuals, and how treatments change it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import swarmfield as sf
from swarmfield.cli.fitting import FITTING, for_a_fit
from swarmfield.cli.flags import JSON, LONG_WORK, OUT_TABLE, Flag, Given, takes
from swarmfield.cli.output import require_no_input, require_output, show, tell
from swarmfield.cli.recordings import READING, Paths
from swarmfield.files import replacing, require_file
from swarmfield.notes import aligned, counted

ModelFolder = Annotated[str, Argument(metavar="MODEL", help="The folder that fit wrote.")]
_FIGURE = Flag(Path, "FILE", "Draw the result in this .png, .svg or .pdf file.")


@takes(
    out=Flag(Path, "MODEL", "Save the formula there, as a model."),
    **LONG_WORK,
    json=JSON,
    reading=READING,
)
def formula(model: ModelFolder, paths: Paths, json: bool, reading: Given, **keywords: Any) -> None:
    """Find the shortest formula that matches a model's law where the recordings have data."""
    found = sf.formula(model, sf.read(paths, **reading), **keywords)
    if "out" in keywords:
        tell(f"Wrote the model to {keywords['out']}.")
    show(found, found.to_dict(), json)


@takes(
    by=Flag(str, "COLUMN", "The column that tells the levels, such as a treatment.", ...),
    figure=_FIGURE,
    out=Flag(Path, "MODEL", "Save the joint fit. Its report shows the comparison."),
    **FITTING,
)
def contrast(
    paths: Paths, figure: Path | None, json: bool, sizes: Given, reading: Given, **keywords: Any
) -> None:
    """Test whether the law differs between treatments, with the trial as the unit."""
    _require_figure(figure, paths)
    found = sf.contrast(**for_a_fit(paths, reading, keywords | sizes))
    show(found, found.to_dict(), json)
    if figure is not None:
        curves = [sf.plots.attraction, sf.plots.alignment][: found.model.order]
        _draw(figure, [partial(draw, found.probes) for draw in curves])


@takes(out=OUT_TABLE, figure=_FIGURE, **LONG_WORK, json=JSON, reading=READING)
def individuals(
    model: ModelFolder,
    paths: Paths,
    figure: Path | None,
    json: bool,
    reading: Given,
    **keywords: Any,
) -> None:
    """Write each individual's kind, influence and susceptibility, from a fit with --individuals."""
    from swarmfield.analysis.individuals import findings_in

    require_output(keywords["out"], Path(model), *paths)
    _require_figure(figure, paths)
    table = sf.individuals(model, sf.read(paths, **reading), **keywords)
    tell(f"Wrote {counted(len(table), 'row')} to {keywords['out']}.")
    counts = {
        "individuals": len(table),
        "kinds": table.kind.nunique(),
        "leaders": table.leader.sum(),
    }
    show(aligned(findings_in(table)), {name: int(count) for name, count in counts.items()}, json)
    if figure is not None:
        _draw(figure, [partial(sf.plots.following, table)])


def _require_figure(figure: Path | None, paths: list[Path]) -> None:
    if figure is not None:
        require_file(figure, ".png", ".svg", ".pdf")
        require_no_input(figure, *paths)


def _draw(path: Path, plots: list[Callable[..., object]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6 * len(plots), 3.6), layout="constrained")
    for draw, ax in zip(plots, figure.subplots(1, len(plots), squeeze=False)[0], strict=True):
        draw(ax=ax)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=200)
    tell(f"Wrote the figure to {path}.")
