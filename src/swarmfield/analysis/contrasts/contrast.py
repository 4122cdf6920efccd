"""`contrast`: one fit of all the trials, blind to their levels, and then each trial against it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from swarmfield.analysis.contrasts import significance
from swarmfield.analysis.contrasts.trial_laws import TrialLaws
from swarmfield.analysis.probing import Probes, probes_of
from swarmfield.analysis.results import Result
from swarmfield.arrays import Floats
from swarmfield.core import Field, Monitor, as_field, bind, choose_device, describe
from swarmfield.data import Tracks
from swarmfield.data.inputs import Input, input_columns
from swarmfield.data.kinds import kinds_in
from swarmfield.errors import InputError
from swarmfield.io.inputs import parse_inputs, with_inputs
from swarmfield.io.levels import levels_of_trials
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.models import MODELS, Model
from swarmfield.notes import counted, note, silenced
from swarmfield.training.fitting import fit

MOST_LEVELS = 8


@dataclass(frozen=True, repr=False)
class Contrast(Result):
    """What `contrast` returns.

    Attributes:
        by: The column.
        p_value: For the hypothesis that all levels have one law, to within 2%.
        difference: "detected" if that is below 0.05, and otherwise "not detected".
        reason: The finding in words, which say so if there are too few trials.
        levels: A row for each `level` in sorted order, with its `trials`, the root mean square of
            its `interaction` on the states of all the trials, and the `ratio` of that to the first
            level's, from `ratio_low` to `ratio_high` with 95% confidence.
        model: The joint fit.

    Examples:
        >>> import swarmfield as sf
        >>> runs = sf.simulate("cucker-smale", until=2, every=0.1, particles=6, runs=8)
        >>> runs = runs.with_columns(dose=runs.trial.codes % 2)
        >>> sf.contrast(runs, by="dose", model="pair-kernel", steps=1).levels.trials.tolist()
        [4, 4]
    """

    by: str
    p_value: float
    difference: str
    reason: str
    levels: pd.DataFrame
    model: Model
    _laws: TrialLaws = field(kw_only=True)
    _of_trials: "pd.Categorical[str]" = field(kw_only=True)
    _tracks: Tracks = field(kw_only=True)

    @property
    def interaction_ratio(self) -> float | None:
        """For two levels, the second's interaction over the first's, if the first has any."""
        ratio = float(self.levels.ratio.iloc[1])
        return ratio if len(self.levels) == 2 and np.isfinite(ratio) else None

    @property
    def interaction_ratio_interval(self) -> tuple[float, float] | None:
        """Its 95% interval, if the trials bound it."""
        low, high = map(float, self.levels[["ratio_low", "ratio_high"]].iloc[1])
        return (low, high) if len(self.levels) == 2 and np.isfinite(low) else None

    @cached_property
    def probes(self) -> Probes:
        """As `probe` gives them, with the curves of each `level` and their 95% intervals."""
        joint, terms = Model(self.model.parts.without_members()), self._laws.terms
        with silenced():
            found = probes_of([joint], self._tracks, 0, choose_device("cpu"))
        curves = found.curves
        ramps = terms.ramps(curves.distance.to_numpy())
        ramps *= ~curves.neighbour_kind.isin(describe(joint).driven).to_numpy()
        shapes = [curves.value.to_numpy()[None]]
        shapes.append(ramps * (curves.distance * (curves.quantity == "attraction")).to_numpy())
        shapes += [ramps * (curves.quantity == "alignment").to_numpy()] * (joint.order - 1)
        tables = []
        for laws in self._laws.by_level(self._of_trials.codes, shrunk=False):
            value, without = (each[..., : terms.social] @ np.vstack(shapes) for each in laws)
            reach = significance.reach(without)
            tables.append(curves.assign(value=value, lower=value - reach, upper=value + reach))
        table = pd.concat(tables, keys=self.levels.level).reset_index(0).reset_index(drop=True)
        return replace(found, curves=table, maps=found.maps[:0], has_intervals=True)

    def to_dict(self) -> dict[str, object]:
        """The object that the command prints as JSON."""
        levels = self.levels.astype(object).where(self.levels.notna(), None).to_dict("records")
        interval = self.interaction_ratio_interval
        return {
            **{name: getattr(self, name) for name in ("by", "p_value", "difference", "reason")},
            "interaction_ratio": self.interaction_ratio,
            "interaction_ratio_interval": interval and list(interval),
            "levels": levels,
            "fit": self.model.summary(),
        }

    def lines(self) -> dict[str, str]:
        """The finding, and each level's interaction beside the first's."""
        first, *others = rows = self.levels.to_dict("records")
        counts = (f"{row['level']}: {counted(row['trials'], 'trial')}" for row in rows)
        lines = {"compared by": f"{self.by} ({'; '.join(counts)})", "difference": self.difference}
        lines |= {"p-value": f"{self.p_value:.2g}", "reason": self.reason}
        for row in others:
            ratio, low, high = row["ratio"], row["ratio_low"], row["ratio_high"]
            bounds = f"95%: {low:.3g} to {high:.3g}" if np.isfinite(low) else "no interval"
            words = f"{ratio:.3g}  ({bounds})" if np.isfinite(ratio) else "undetermined"
            lines[f"interaction, {row['level']} over {first['level']}"] = words
        return lines

    def __repr__(self) -> str:
        return f"<Contrast by {self.by!r}: difference {self.difference}>"


def contrast(tracks: Recording, *, by: str, **fitting: Any) -> Contrast:
    """Test whether the law differs between the levels of a column, such as a treatment.

    Each trial counts as one observation, so groups that merely differ among themselves are no
    finding. Two levels need four trials each before any difference can be detected.

    Args:
        tracks: Several trials, in any form that `read` takes.
        by: A column of the table or of its study, with one value in each trial.
        **fitting: The keywords of `fit`, for the joint fit. The report of a model that is saved
            with `out` shows the comparison.

    Returns:
        A Contrast, with the `p_value`, the `interaction_ratio` and its interval. Its `probes` are
        drawn by `sf.plots.attraction` and `sf.plots.alignment`, with a curve for each level.

    Examples:
        >>> import pandas as pd, swarmfield as sf
        >>> def trials(strength):
        ...     law = sf.system("cucker-smale", H=strength)
        ...     table = sf.simulate(law, until=2, every=0.1, particles=6, runs=5).to_pandas()
        ...     return table.assign(dose=strength, trial=table.trial + 10 * strength)
        >>> both = pd.concat([trials(1), trials(2)])
        >>> found = sf.contrast(both, by="dose", model="pair-kernel", steps=1, quiet=True)
        >>> found.difference, round(found.interaction_ratio, 1)
        ('detected', 2.0)
    """
    tracks = as_tracks(tracks)
    _require_comparable(tracks, by, fitting)
    model = fit(_blinded(tracks, by, parse_inputs(fitting.get("inputs"))), **fitting)
    model = Model(replace(model.parts, record=replace(model.record, contrasted_by=by)))
    if (out := fitting.get("out")) is not None:
        model.save(Path(out))
    where, monitor = choose_device(fitting.get("device", "auto")), Monitor(not fitting.get("quiet"))
    with monitor.watching(orderly=False):
        found = contrast_under(model, tracks, fitting.get("seed", 0), where, monitor)
    if significance.least_p_value(found.levels.trials.to_numpy()) >= significance.LEVEL:
        note(found.reason)
    return found


def contrast_under(
    model: Model, tracks: Tracks, seed: int, device: torch.device, monitor: Monitor
) -> Contrast:
    """By the column that the model was fitted to compare."""
    by = model.record.contrasted_by or ""
    levels = _levels(tracks, by)
    with silenced():
        law, bound = bind(as_field(model, device), tracks)
        assert isinstance(law, Model)
        laws = TrialLaws.of(law, bound, device, monitor)
    p = significance.p_value(laws.departures(), levels.codes, np.random.default_rng(seed))
    table = _sizes(laws, levels)
    least = significance.least_p_value(table.trials.to_numpy())
    if least >= significance.LEVEL:
        reason = (
            f"There are too few trials to reach significance: however large the effect, these "
            f"could not give a p-value below {least:.2g}. Record at least four of each level."
        )
    elif p < significance.LEVEL:
        reason = "The levels differ by more than the trials within each level can explain."
    elif ((table.ratio_low > 1) | (table.ratio_high < 1)).any():
        reason = (
            "An interval leaves out 1, but the test is stricter: it allows for the several ways in "
            "which laws can differ, and for the fit's own error. More trials would settle it."
        )
    else:
        reason = (
            "The levels differ no more than their trials could by chance. That does not show "
            "that they are equal; the interval says how large an effect could have been missed."
        )
    finding = "detected" if p < significance.LEVEL else "not detected"
    return Contrast(
        by, p, finding, reason, table, model, _laws=laws, _of_trials=levels, _tracks=tracks
    )


def _sizes(laws: TrialLaws, levels: "pd.Categorical[str]") -> pd.DataFrame:
    social = laws.terms.social

    def square(coefficients: Floats) -> Floats:
        own = coefficients[..., :social]
        return np.asarray(np.sum(own @ laws.gram[:social, :social] * own, axis=-1).clip(0))

    counts, found = np.bincount(levels.codes), []
    for count, coefficients in zip(counts, laws.by_level(levels.codes, shrunk=True), strict=True):
        whole, without = map(square, coefficients)
        # Noise adds to a mean square, by an amount that the jackknife measures.
        unbiased = max(count * whole - (count - 1) * without.mean(), 0.0)
        error = significance.jackknife_error(np.sqrt(without)) if count > 1 else np.nan
        found.append((unbiased**0.5, error))
    sizes, errors = np.array(found, dtype=np.float64).T
    table = pd.DataFrame({"level": levels.categories, "trials": counts, "interaction": sizes})
    table["ratio"] = sizes / (sizes[0] or np.nan)
    table[["ratio_low", "ratio_high"]] = np.nan
    for code in range(1, len(counts)):
        both = [0, code]
        if sizes[0] and counts[both].min() > 1:
            interval = significance.ratio_interval(sizes[both], errors[both], counts[both])
            table.loc[code, ["ratio_low", "ratio_high"]] = interval or np.nan
    return table


def _levels(tracks: Tracks, by: str) -> "pd.Categorical[str]":
    levels = levels_of_trials(tracks, by)
    if not 2 <= (count := len(levels.categories)) <= MOST_LEVELS:
        remedy = "Add trials of another" if count == 1 else "Group them, or fit it as an input"
        raise InputError(
            f"{tracks.source}: {by!r} has {counted(count, 'level')}, and a contrast takes 2 to "
            f"{MOST_LEVELS}. {remedy}."
        )
    return levels


def _blinded(tracks: Tracks, by: str, inputs: tuple[str, ...]) -> Tracks:
    """Without anything from which the joint fit could tell the levels, and take up their effect."""
    trial = np.unique(tracks.trial.codes, return_inverse=True)[1]
    level = _levels(tracks, by).codes[trial]
    told = with_inputs(tracks, inputs)
    for name in input_columns([Input(each) for each in inputs], told):
        ranges = pd.Series(told.columns[name]).groupby(level).agg(["min", "max"])
        if ranges["min"].max() > ranges["max"].min():
            raise InputError(
                f"{tracks.source}: the input {name!r} tells the levels of {by!r} apart, so the "
                "joint fit would take up their difference. Keep it out of `inputs`."
            )
    if tracks.kind is None or not kinds_in(tracks):
        return tracks
    if (pd.Series(tracks.kind.codes).groupby(trial).nunique() == 1).all():
        note(
            f"Each trial of {tracks.source} has one kind, so the joint fit treats all kinds alike."
        )
        return replace(tracks, kind=None)
    if not (pd.crosstab(tracks.kind.codes, level) > 0).all(axis=1).any():
        raise InputError(
            f"{tracks.source}: no kind occurs at every level of {by!r}, so there is no law to "
            "compare. Give the kinds that correspond the same name."
        )
    return tracks


def _require_comparable(tracks: Tracks, by: str, fitting: dict[str, Any]) -> None:
    if not isinstance(by, str):
        raise InputError(f"`by` is {by!r}. Name a column, as in `by='treatment'`.")
    _levels(tracks, by)
    if fitting.get("individuals"):
        raise InputError(
            "The joint fit must not know the levels, or it would take up their difference. Drop "
            "`individuals`."
        )
    model = fitting.get("model", "transformer")
    told = isinstance(model, Field) and (describe(model).individuals or not model.autonomous)
    if told or (isinstance(model, str) and model in MODELS and not MODELS[model].traits.cutoff):
        raise InputError(
            "This `model` has no one interaction to compare. Use `model='transformer'` or "
            "pair-kernel, a known system, or an autonomous law of your own."
        )
    if (tracks.id.codes < 0).all():
        raise InputError(f"{tracks.source} has no ids, and a contrast needs tracks. Add them.")
