"""A formula as a Model: what it takes from the law that it stands for, and what it does not."""

from collections.abc import Mapping
from dataclasses import replace

from swarmfield.arrays import Floats, rms
from swarmfield.core import Field, describe
from swarmfield.data import Motion
from swarmfield.data.estimator import choose_estimator
from swarmfield.models import LearnedField, Model, ModelConfig, Scales, build, model_in
from swarmfield.models.formula_field import FORMULA, FormulaField, Term
from swarmfield.models.record import FitRecord, Parts
from swarmfield.training.distillation import copy_noise
from swarmfield.training.drafting import describe_range, starting_rows

# Of a learned law. The limits act only beyond its data, where they keep a noisy run from diverging.
_KEPT = ("scales", "crowd", "noise_shape", "force_limit", "speed_limit")


def law_in(field: Field) -> Field:
    """The field itself, or the one that a Model holds."""
    return model.field if (model := model_in(field)) else field


def blank_field(field: Field, motion: Motion, values: Floats) -> FormulaField:
    """With the law's Space, neighbours, kinds and noise, and no terms yet."""
    law, inner = describe(field), law_in(field)
    config = ModelConfig(
        model=FORMULA,
        order=law.order,
        dimension=motion.tracks.dimension,
        space=motion.tracks.space,
        kinds=law.kinds,
        driven=law.driven,
        neighbours=law.neighbours,
        radius=law.radius,
        pooling=law.pooling,
        step=law.step,
        noise=law.noise,
        scales=_scales(motion, values),
        symmetry="galilean",
        pairwise=True,
    )
    if isinstance(inner, LearnedField):
        return _built(replace(config, **{name: getattr(inner.config, name) for name in _KEPT}))
    copy_noise(field, blank := _built(config), motion)
    return blank


def with_terms(blank: FormulaField, texts: Mapping[Term, str]) -> FormulaField:
    config, quantities = blank.config, {term.quantity for term in texts}
    own_terms = {"force": "full", "wall": "walls", "propulsion": "propulsion"}
    return _built(
        replace(
            config,
            terms=tuple((term.name(config), text) for term, text in texts.items()),
            own_term=next((own_terms[each] for each in own_terms if each in quantities), "none"),
            pairwise=not any(term.divides for term in texts),
        )
    )


def as_model(
    field: FormulaField, members: tuple[Field, ...], source: Model | None, motion: Motion
) -> Model:
    """It has no scores and no baseline, and its range is that of the recording that it matches."""
    tracks, (rows, size) = motion.tracks, starting_rows(motion)
    own = source and source.record
    record = FitRecord(
        units=own.units if own else tracks.units,
        coordinates=own.coordinates if own else tracks.coordinates,
        estimator=own.estimator if own else choose_estimator(tracks, motion.segments, field.order),
        horizon=own.horizon if own else None,
        snapshots=own.snapshots if own else False,
        resampling=own.resampling if own and members else None,
        seen=describe_range(motion, size),
        split="none",
        interrupted=False,
    )
    kinds = motion.kinds[rows] if field.kinds and motion.kinds is not None else None
    return Model(Parts(field, None, record, motion.states[rows], kinds, members))


def _built(config: ModelConfig) -> FormulaField:
    field = build(config)
    assert isinstance(field, FormulaField)
    return field


def _scales(motion: Motion, values: Floats) -> Scales:
    """For a law that has none. A formula needs only their orders of magnitude."""
    d, states = motion.tracks.dimension, motion.states[motion.modelled]
    places, velocities = motion.tracks.space.embed(states[:, :d]), states[:, d:]
    extent, speed = rms(places - places.mean(axis=0)) or 1.0, rms(velocities) or 1.0
    return Scales(
        centre=tuple(places.mean(axis=0).tolist()),
        extent=extent,
        drift=tuple(velocities.mean(axis=0).tolist()),
        velocity_spread=speed,
        speed=speed,
        pair_distance=extent,
        nearest_distance=extent,
        relative_speed=speed,
        output=rms(values) or 1.0,
    )
