"""`formula`: the shortest formula that matches a law where there are data."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.analysis.formulas.constants import fitted
from swarmfield.analysis.formulas.denominators import Denominator, Denominators
from swarmfield.analysis.formulas.forms import Form, tidied
from swarmfield.analysis.formulas.regression import Regression, compressed
from swarmfield.analysis.formulas.result import Formula
from swarmfield.analysis.formulas.sampling import Sample, split_samples
from swarmfield.analysis.formulas.saving import as_model, blank_field, law_in, with_terms
from swarmfield.analysis.formulas.search import Candidate, Penalty
from swarmfield.analysis.formulas.selection import chosen_forms
from swarmfield.arrays import Floats, rms
from swarmfield.core import Field, FieldLike, Monitor, as_field, bind, choose_device, describe
from swarmfield.core.binding import motion_for
from swarmfield.data.inputs import before_leaving
from swarmfield.errors import InputError, require_whole
from swarmfield.files import PathLike
from swarmfield.io.reading import Recording
from swarmfield.models import LearnedField, Model, ModelConfig, model_in
from swarmfield.models.formula_field import PAIR_QUANTITIES, FormulaField, Term, possible_terms
from swarmfield.models.record import Estimate
from swarmfield.models.store.folder import require_model_path
from swarmfield.notes import note
from swarmfield.systems.pair_laws import PairLaw

_MOST_KINDS = 6
_EXACT_TOLERANCE, _LEARNED_TOLERANCE = 3e-4, 1e-3  # relative errors too small to matter


def formula(
    model: FieldLike,
    tracks: Recording,
    *,
    out: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> Formula:
    """Find the shortest formula that matches a law where a recording has data.

    The terms are `attraction`, the f(r) in mean_j f(r) dx, and `alignment`, the g(r) in
    mean_j g(r) dv. Where the law needs them, there are also propulsion, a push from walls, a force
    of position, and weights that are normalised. It searches over forms and their constants, and
    says so when no short formula fits. For a model with memory, it matches the mean next step.

    Args:
        model: A Model or its folder, a known system's name, or any Field.
        tracks: A recording, in any form that `read` takes. Give the one that the model was fitted
            on, since its length says how much of the model may be noise.
        out: A folder to save the formula in, as a model.
        seed: The seed of the choice of states.
        device: Where to evaluate the law: "cpu", "cuda", or "auto" for a GPU if there is one.
        quiet: Show no progress.

    Returns:
        The `formula` of each term as SymPy text, its `latex` and `coefficients`, the
        `relative_error` against the model on states that the search did not use, a `verdict`, and
        the formula as a `model`.

    Examples:
        >>> import swarmfield as sf
        >>> runs = sf.simulate("cucker-smale", until=1, every=0.2, particles=8, runs=8)
        >>> sf.formula("cucker-smale", runs, quiet=True).formula
        {'attraction': '0', 'alignment': '1/(1 + r**2)'}
    """
    require_whole("`seed`", seed, least=0)
    where = choose_device(device)
    given = as_field(model, where)
    _require_expressible(given)
    if out is not None:
        _require_output(Path(out), model, given)
    field, recording = bind(given, tracks)
    motion = motion_for(field, before_leaving(recording))
    source = model_in(field)
    members = list(source.parts.members) if source else []
    searched, tested, held_out = split_samples(field, motion, where, np.random.default_rng(seed))
    values = {kind: _finite_values(field, sample) for kind, sample in searched.items()}
    blank = blank_field(field, motion, np.concatenate(list(values.values())))
    config, laws, monitor = blank.config, list[_Law](), Monitor(shown=not quiet)
    with monitor.watching(orderly=False):
        for kind, sample in searched.items():

            def advance(share: float) -> None:
                monitor.update("searching", (len(laws) + share) / len(searched))

            laws.append(_searched(field, members, blank, sample, kind, values[kind], advance))

    parts = [part for law in laws for part in law.parts]
    of_members = [[p for law in laws for p in law.of_members[n]] for n in range(len(members))]
    written = with_terms(blank, _texts(config, parts))
    refitted = tuple(with_terms(blank, _texts(config, each)) for each in of_members)
    error, by_kind = _errors(field, written, tested)
    shares = np.array([law.weight for law in laws])
    unexplained = shares @ [law.unexplained for law in laws] / (shares.sum() or 1.0)
    found = Formula(
        formula=_named(config, _texts(config, parts)),
        forms=_named(config, _texts(config, parts, named=True)),
        coefficients=_coefficients(parts, of_members, model_in(given)),
        relative_error=error,
        errors_by_kind=by_kind,
        curves_error=math.sqrt(unexplained),
        held_out=held_out,
        front=_front_table(config, laws),
        model=as_model(written, refitted, source, motion),
    )
    if out is not None:
        found.model.save(out)
    return found


def _require_expressible(field: Field) -> None:
    law = describe(field)
    if len(law.kinds) > _MOST_KINDS:
        raise InputError(
            f"The model has {len(law.kinds)} kinds, and a term for each pair of them would be no "
            f"short formula. Fit a model with at most {_MOST_KINDS} kinds."
        )
    if not set(law.driven) <= set(law.kinds):
        raise InputError(
            "The law has driven particles but does not tell kinds apart, as a formula for them "
            "must. Give a learned model, or fit this law without `driven`."
        )
    lacking = {
        "memory": law.memory,
        "inputs": law.inputs,
        "route to an exit": law.space.exits,
        "differences between individuals": law.individuals,
    }
    if names := [name for name, has in lacking.items() if has]:
        note(f"A formula has no {' and no '.join(names)}, so that part of the law counts as error.")


def _require_output(out: Path, model: FieldLike, field: Field) -> None:
    require_model_path(out)
    is_folder = isinstance(model, str | os.PathLike) and isinstance(field, Model)
    if is_folder and Path(str(model)).resolve() in (out.resolve(), *out.resolve().parents):
        raise InputError(
            f"{out} is the model's own folder or lies within it, and the formula must not replace "
            "the model. Choose another `out`."
        )
    if field.pooling == "sum" and not field.radius:
        raise InputError(
            "A saved model can sum over neighbours only within a radius. Set the law's `radius`, "
            "or drop `out`."
        )


def _finite_values(field: Field, sample: Sample) -> Floats:
    if not np.isfinite(values := sample.values(field)).all():
        raise InputError(
            f"The law is not finite at some states of {sample.motion.tracks.source}, so no formula "
            "can match it. Check the law where two particles meet, and the recording's units."
        )
    return values


@dataclass(frozen=True)
class _Part:
    """A term, or one monomial of a force."""

    term: Term
    form: Form
    monomial: str = ""

    @property
    def constants(self) -> list[float]:
        """A denominator's amplitude is not fitted, since the term above it has one."""
        return self.form.constants[self.term.divides :]


@dataclass(frozen=True)
class _Law:
    """What was found for one kind."""

    parts: list[_Part]
    of_members: list[list[_Part]]
    fronts: dict[Term, list[Candidate]]
    unexplained: float  # the squared relative error of free curves
    weight: float  # the sum of the field's squares over the recording


def _searched(
    field: Field,
    members: Sequence[Field],
    blank: FormulaField,
    sample: Sample,
    kind: int,
    values: Floats,
    advance: Callable[[float], None],
) -> _Law:
    learned = _learned_in(field)
    anywhere = learned and learned.invariant[0] and learned.symmetry != "translation"
    known = isinstance(law_in(field), PairLaw)
    regression = Regression(blank, sample, kind, positional=not (anywhere or known))
    # Even with no terms, a field brakes above its speed limit and keeps to a curved Space.
    built_in = sample.values(blank)
    regressors, target = regression.regressors, np.ravel(values - built_in)
    denominators = Denominators(regression)
    denominator = denominators.chosen(target)
    problem, unexplained = compressed(denominators.curves(denominator), target)
    tolerance = _LEARNED_TOLERANCE if learned else _EXACT_TOLERANCE
    # The states of a frame are neither independent nor all alike.
    frames = len(np.unique(sample.motion.tracks.frame_of_row[sample.rows]))
    chance = unexplained / math.sqrt(frames * len(target)) + _sampling_error(field, sample, values)
    penalty = Penalty(unexplained, tolerance**2, chance)
    sizes = [each.monomial.count("**") + each.monomial.count("**3") for each in regressors]
    forms, fronts = chosen_forms(problem, sizes, penalty, advance)

    def parts(forms: Sequence[Form], denominator: Denominator | None) -> list[_Part]:
        pairs = zip(regressors, forms, strict=True)
        found = [_Part(each.term, form, each.monomial) for each, form in pairs if form.summands]
        for quantity in denominator.quantities if denominator else ():
            if denominator and any(part.term.quantity == quantity for part in found):
                found.append(_Part(Term(quantity, kind, divides=True), denominator.form))
        return found

    of_members = []
    for member in members:
        own = np.ravel(_finite_values(member, sample) - built_in)
        below = denominator and denominators.refitted(denominator, own)
        refitted = fitted(compressed(denominators.curves(below), own)[0], forms)
        of_members.append(parts(refitted.forms, below))
    searched = zip(regressors, fronts, strict=True)
    tried = {each.term: front for each, front in searched if len(front) > 1 and not each.monomial}
    weight = sample.stands_for * rms(values) ** 2
    return _Law(parts(forms, denominator), of_members, tried, unexplained, weight)


def _learned_in(field: Field) -> ModelConfig | None:
    """The config of a law that was learned from data, and so has errors of its own."""
    law = law_in(field)
    learned = isinstance(law, LearnedField) and not isinstance(law, FormulaField)
    return law.config if isinstance(law, LearnedField) and learned else None


def _sampling_error(field: Field, sample: Sample, values: Floats) -> float:
    """The squared relative error that noise leaves in a learned law, for each of its constants.

    It is s^2 / T for the noise s and the total time T for which particles were followed.
    """
    followed = sample.stands_for * (sample.motion.tracks.frame_interval or 0.0)
    if not (field.noise and followed and _learned_in(field) and values.any()):
        return 0.0
    return field.noise**2 / followed / rms(values) ** 2


def _texts(config: ModelConfig, parts: Sequence[_Part], named: bool = False) -> dict[Term, str]:
    """If `named`, the constants are c1, c2 and so on, in the order of the parts."""
    names, summands = (f"c{n}" for n in count(1)), dict[Term, list[str]]()
    for part in parts:
        own = ["1"] * part.term.divides + list(islice(names, len(part.constants)))
        text = part.form.text(part.term.variables(config)[0], own if named else None)
        text = f"({text})*{part.monomial}" if part.monomial else text
        summands.setdefault(part.term, []).append(text)
    return {term: tidied(" + ".join(texts)) for term, texts in summands.items()}


def _named(config: ModelConfig, texts: dict[Term, str]) -> dict[str, str]:
    """Every pair term is listed, with "0" if it is absent, as alignment always is at order 1."""
    return {
        term.name(config): texts.get(term, "0")
        for term in possible_terms(replace(config, order=2))
        if term in texts or (term.quantity in PAIR_QUANTITIES and not term.divides)
    }


def _coefficients(
    parts: Sequence[_Part], of_members: Sequence[Sequence[_Part]], model: Model | None
) -> dict[str, Estimate]:
    values, *others = ([c for p in each for c in p.constants] for each in (parts, *of_members))
    intervals: list[tuple[float, float] | None] = [None] * len(values)
    if others and model and model.record.resampling:
        low, high = model.record.resampling.interval(np.array(values), np.array(others))
        intervals = list(zip(low.tolist(), high.tolist(), strict=True))
    estimates = map(Estimate, values, intervals)
    return {f"c{n}": estimate for n, estimate in enumerate(estimates, start=1)}


def _errors(
    field: Field, written: FormulaField, tested: dict[int, Sample]
) -> tuple[float, dict[str, float]]:
    """Over all kinds, each counted as often as it is recorded, and for each one."""
    squares = np.empty((len(tested), 2))
    for row, sample in zip(squares, tested.values(), strict=True):
        true = _finite_values(field, sample)
        row[:] = rms(sample.values(written) - true) ** 2, rms(true) ** 2
    error, size = np.array([sample.stands_for for sample in tested.values()]) @ squares
    # A kind that the model hardly moves is measured against a hundredth of the largest field.
    each = np.sqrt(squares[:, 0] / squares[:, 1].clip(1e-4 * squares[:, 1].max() or 1.0))
    kinds = [field.kinds[kind] for kind in tested] if len(field.kinds) > 1 else []
    return math.sqrt(error / (size or error or 1.0)), dict(zip(kinds, each.tolist(), strict=False))


def _front_table(config: ModelConfig, laws: Sequence[_Law]) -> pd.DataFrame:
    rows = []
    for term, front in (item for law in laws for item in law.fronts.items()):
        for form, error in front:
            short = form.with_constants([float(f"{each:.5g}") for each in form.constants])
            text = short.text(term.variables(config)[0])
            rows.append((term.name(config), form.size, math.sqrt(error), text))
    return pd.DataFrame(rows, columns=["term", "size", "relative_error", "formula"])
