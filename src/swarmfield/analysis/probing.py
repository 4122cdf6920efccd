"""`probe`: what one neighbour does, found by changing it within recorded clouds.

Attention weights are not forces, and a network's parts mean nothing apart. So every number here is
a difference between two values of the whole field, divided by the neighbour's weight in the cloud.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.interpolate import BSpline

from swarmfield.analysis.encounters import Encounters
from swarmfield.analysis.results import Result
from swarmfield.arrays import Floats, rms, spread_evenly
from swarmfield.core import Field, FieldLike, as_field, bind, choose_device, describe, motion_for
from swarmfield.data import Motion, Tracks, Units
from swarmfield.data.inputs import before_leaving
from swarmfield.errors import InputError, require_whole
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.models import model_in

_BINS = 28
_FEWEST_CELLS, _MOST_CELLS, _USUAL_IN_CELL = 17, 31, 40
_MAP_SPACINGS = 4  # a map's reach, so that a cell is under half as wide as the particles' spacing
_FEWEST_IN_BIN, _FEWEST_IN_CELL = 20, 8
_NEGLIGIBLE = 1e-3  # of the usual relative speed; below it an alignment is rounding error
_KINDS = ["kind", "neighbour_kind"]

_PAIRS = 100_000
_KNOTS = 12
_NO_INTERACTION = 1e-8  # of the field's mean square


@dataclass(frozen=True, repr=False)
class Probes(Result):
    """What `probe` returns: the effect of one neighbour, in the units of the recording.

    Both tables have the columns `quantity`, `kind`, `neighbour_kind`, `pairs` and `value`. The
    value is NaN where the recording has too few such pairs. For a model with members, `lower` and
    `upper` give its 95% interval. If several fields were probed, they give their range, and the
    value is their mean.

    Attributes:
        curves: The `attraction`, and at order 2 the `alignment`, by `distance`. The column `scale`
            is the value at which that quantity alone would be as strong as the whole interaction of
            a typical pair.
        maps: The `turning` and `speeding` that a neighbour causes, by how far it is `ahead` and to
            the `side`. This table is empty at order 1 and in one dimension.
        non_pairwise: For each field, the share of the interaction that no pairwise law explains, or
            None if the field has no interaction.
        units: The units of length and time, where they are known.
        order: 1 if the effects are velocities, and 2 if they are accelerations.
        dimension: The number of axes of space.
        has_intervals: Whether `lower` and `upper` are 95% intervals.

    Examples:
        >>> import swarmfield as sf
        >>> def gather(t, cloud, at):  # each neighbour pulls as hard as it is far away
        ...     return (cloud.weights[..., None] * cloud.states).sum(1, keepdim=True) - at.states
        >>> law = sf.CallableField(gather, order=1, autonomous=True)
        >>> run = sf.simulate(law, until=1, every=0.5, particles=6)
        >>> round(sf.probe(law, run).non_pairwise[0], 6)
        0.0
    """

    curves: pd.DataFrame
    maps: pd.DataFrame
    non_pairwise: tuple[float | None, ...]
    units: Units
    order: int
    dimension: int
    has_intervals: bool = False

    def lines(self) -> dict[str, str]:
        """What was measured, and the units that it is in."""
        shares = ("no interaction" if each is None else f"{each:.1%}" for each in self.non_pairwise)
        units = {f"{name} unit": unit or "not stated" for name, unit in vars(self.units).items()}
        return {"probes of": self._quantities, "not pairwise": ", ".join(shares), **units}

    def __repr__(self) -> str:
        return f"<Probes of {self._quantities}>"

    @property
    def _quantities(self) -> str:
        return ", ".join(dict.fromkeys([*self.curves.quantity, *self.maps.quantity]))


def probe(
    field: FieldLike | Sequence[FieldLike],
    tracks: Recording,
    *,
    seed: int = 0,
    device: str = "auto",
) -> Probes:
    """Measure how one neighbour attracts, aligns and turns a particle under a field.

    It takes situations from the recording, changes one neighbour in each, and sees how the field's
    answer changes. So it works for any field, and only among states like those that were recorded.
    For a model with memory, the answer is the mean of the next step, given the recorded past.
    Inputs keep their recorded values. A driven particle is probed only as a neighbour.

    Args:
        field: A Field, a known system's name, or a model folder. Give a list of several fits to see
            how far they disagree.
        tracks: A recording, in any form that `read` takes.
        seed: The seed of the choice of situations.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.

    Returns:
        Probes, with the `curves` of attraction and alignment by distance, and the `maps` of turning
        and speeding by where the neighbour is. `sf.plots` draws them.

    Examples:
        >>> import swarmfield as sf
        >>> def gather(t, cloud, at):  # each neighbour pulls as hard as it is far away
        ...     return (cloud.weights[..., None] * cloud.states).sum(1, keepdim=True) - at.states
        >>> law = sf.CallableField(gather, order=1, autonomous=True)
        >>> run = sf.simulate(law, until=1, every=0.5, particles=6)
        >>> curve = sf.probe(law, run).curves.dropna()
        >>> float((curve.value / curve.distance).mean().round(6))
        1.0
    """
    require_whole("`seed`", seed, least=0)
    where, tracks = choose_device(device), as_tracks(tracks)
    given = field if isinstance(field, Sequence) and not isinstance(field, str) else [field]
    return probes_of(given, tracks, seed, where)


def probes_of(
    given: Sequence[FieldLike],
    tracks: Tracks,
    seed: int,
    device: torch.device,
    motion: Motion | None = None,
) -> Probes:
    """As `probe`. `motion` is that for the first field, if it has been estimated already."""
    bound = [bind(as_field(each, device), tracks) for each in given]
    fields = [each for each, _ in bound]
    _require_comparable(fields)
    motion = motion or motion_for(fields[0], before_leaving(bound[0][1]))
    encounters = Encounters.sample(fields[0], motion, np.random.default_rng(seed))
    # Each field is asked about the same encounters, with the past and the inputs that it needs.
    by_needs = {_needs(fields[0]): encounters}
    for field, own in bound:
        if _needs(field) not in by_needs:
            own_motion = motion_for(field, before_leaving(own))
            by_needs[_needs(field)] = replace(encounters, motion=own_motion)
    curves, maps = zip(*(_tables(f, by_needs[_needs(f)], device) for f in fields), strict=True)
    shares = tuple(_non_pairwise(f, by_needs[_needs(f)], device) for f in fields)
    model = model_in(fields[0])
    known = model.record.units if model else Units()
    units = Units(tracks.units.length or known.length, tracks.units.time or known.time)
    tables = _with_range(curves), _with_range(maps)
    resampling = model.record.resampling if model and fields == [model] else None
    if model and resampling:
        of_members = zip(
            *(_tables(m, encounters, device) for m in model.parts.members), strict=True
        )
        for table, theirs in zip(tables, of_members, strict=True):
            values = np.array([each.value for each in theirs], dtype=np.float64)
            table["lower"], table["upper"] = resampling.interval(table.value.to_numpy(), values)
    return Probes(*tables, shares, units, motion.order, tracks.dimension, bool(resampling))


def _needs(field: Field) -> tuple[object, ...]:
    law = describe(field)
    return law.memory, law.memory and field.step, *(each.name for each in law.inputs)


def _require_comparable(fields: list[Field]) -> None:
    if len({(f.order, f.neighbours, f.radius, f.pooling, f.kinds) for f in fields}) != 1:
        raise InputError(
            "Fits share a band only if they have one order and feel the same neighbours. Fit "
            "them with the same `order`, `neighbours`, `radius` and `pooling`."
        )
    if len({(frozenset(describe(f).driven), f.space.exits) for f in fields}) != 1:
        raise InputError(
            "Fits share a band only if they model the same particles. Fit them with the same "
            "`driven` and `exit`."
        )
    for model in map(model_in, fields):
        if model is not None and describe(model).particles:
            raise InputError(
                f"The model {model.choices()['model']} is tied to one list of particles, so no "
                "neighbour can be probed alone. Fit a model of any count, such as transformer."
            )


def _tables(
    field: Field, encounters: Encounters, device: torch.device
) -> tuple[pd.DataFrame, pd.DataFrame]:
    space, d = field.space, encounters.motion.tracks.dimension
    (x, v), (y, w) = (np.split(encounters.states(slot), [d], axis=1) for slot in (0, 1))
    dx = space.displacement(x, y)
    along, distance = space.tangent(x, dx), np.linalg.norm(dx, axis=1)
    observed, shares = encounters.felt(field, device), encounters.shares(field)[:, 1:2]

    def effect(position: Floats, velocity: Floats) -> Floats:
        """What the recorded neighbour does, less what one in this state would do."""
        velocity = space.tangent(position, velocity) if velocity.size else velocity
        changed = encounters.felt(field, device, np.hstack([position, velocity]))
        return np.asarray((observed - changed) / shares)

    # Mirrored through the focal particle, a neighbour pulls the other way and aligns as before.
    pull = (effect(x + dx - 2 * along, w) / 2 * _unit(along)).sum(axis=1)
    codes, rows = encounters.motion.kinds, encounters.rows[:, :2]
    nameless = np.full(len(encounters.motion.tracks), "")
    names = nameless if codes is None or not field.kinds else np.array(field.kinds)[codes]
    kinds = pd.DataFrame(names[rows], columns=_KINDS)
    curves = [_curve("attraction", kinds, distance, pull, np.ones(len(x)))]
    scales = {"attraction": rms(pull[:, None])}
    maps = pd.DataFrame(columns=["quantity", *_KINDS, "ahead", "side", "pairs", "value"])
    if field.order == 2:
        dv = space.tangent(x, w) - v
        weights = np.square(dv).sum(axis=1)
        rates = (effect(y, v) * dv).sum(axis=1) / np.where(weights > 0, weights, 1.0)
        curves.append(_curve("alignment", kinds, distance, rates, weights))
        whole = rms(np.column_stack([pull, rates * np.sqrt(weights)]))
        scales = {"attraction": whole, "alignment": whole / (rms(dv) or np.inf)}
    if field.order == 2 and d > 1:
        without = Encounters(encounters.motion, np.delete(encounters.rows, 1, axis=1))
        added = (observed - without.felt(field, device)) / shares
        found = []
        for at in kinds.groupby(_KINDS).indices.values():
            own, other = names[rows[at[0]]].tolist()
            spacing = encounters.spacing(names == own, names == other)
            grid = _maps(along[at], _unit(v[at]), added[at], spacing)
            found.append(grid.assign(kind=own, neighbour_kind=other)[maps.columns])
        maps = pd.concat(found, ignore_index=True)
    table = pd.concat(curves, ignore_index=True)
    return table.assign(scale=table.quantity.map(scales)), maps


def _curve(
    quantity: str, kinds: pd.DataFrame, distance: Floats, values: Floats, weights: Floats
) -> pd.DataFrame:
    """Weighted means in bins that are even in the root of the distance."""
    edges = np.linspace(0, 1, _BINS + 1) ** 2 * (np.quantile(distance, 0.995) or 1.0)
    bins = pd.Categorical(pd.cut(distance, edges.tolist(), labels=False), range(_BINS))
    pairs = kinds.assign(bin=bins, pairs=1, w=weights, r=weights * distance, v=weights * values)
    sums = pairs.groupby([*_KINDS, "bin"], observed=False).sum().reset_index()
    known = (sums.pairs >= _FEWEST_IN_BIN) & (sums.w > sums.pairs * _NEGLIGIBLE**2 * weights.mean())
    middles = ((edges[1:] + edges[:-1]) / 2)[sums.bin.astype(int)]
    return sums[_KINDS].assign(
        quantity=quantity,
        distance=(sums.r / sums.w).where(known, middles),
        pairs=sums.pairs,
        value=(sums.v / sums.w).where(known),
    )


def _maps(dx: Floats, heading: Floats, effect: Floats, spacing: float) -> pd.DataFrame:
    """In the plane, `side` and turning are to the left; in space, towards the neighbour."""
    ahead, planar = (dx * heading).sum(axis=1), dx.shape[1] == 2
    across = heading[:, ::-1] * (-1, 1) if planar else _unit(dx - ahead[:, None] * heading)
    distances = np.linalg.norm(dx, axis=1)
    reach = float(np.quantile(distances, 0.8)) or rms(dx) or 1.0
    reach = min(reach, _MAP_SPACINGS * spacing or reach)
    filled = np.sqrt((distances < reach).sum() / _USUAL_IN_CELL)
    count = int(np.clip(filled, _FEWEST_CELLS, _MOST_CELLS)) | 1  # odd, for a cell straight ahead

    def cells(coordinate: Floats, lowest: float) -> Any:
        edges = np.linspace(lowest, reach, (count if lowest else count // 2) + 1)
        return pd.cut(coordinate, edges.tolist(), labels=((edges[1:] + edges[:-1]) / 2).tolist())

    pairs = pd.DataFrame().assign(
        ahead=cells(ahead, -reach),
        side=cells((dx * across).sum(axis=1), -reach * planar),
        turning=(effect * across).sum(axis=1),
        speeding=(effect * heading).sum(axis=1),
    )[heading.any(axis=1)]
    grid = pairs.groupby(["ahead", "side"], observed=False)
    means = grid.mean().where(grid.size() >= _FEWEST_IN_CELL).assign(pairs=grid.size())
    table = means.reset_index().melt(["ahead", "side", "pairs"], var_name="quantity")
    return table.astype({"ahead": float, "side": float})


def _with_range(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    values = np.array([table.value for table in tables], dtype=np.float64)
    table = tables[0].assign(value=values.mean(0), lower=values.min(0), upper=values.max(0))
    return table[["quantity", *table.columns.drop("quantity")]]


def _unit(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1.0))


def _non_pairwise(field: Field, encounters: Encounters, device: torch.device) -> float | None:
    """The share of the interaction's mean square that the best pairwise law does not explain.

    The candidates are the field's own law for two particles alone, which is exact for any pairwise
    field, and splines of the distance along dx and dv. None where there is no interaction.
    """
    motion, slots = encounters.motion, encounters.rows.shape[1]
    rows = encounters.rows[spread_evenly(np.arange(len(encounters.rows)), _PAIRS // slots)]
    sample, d = Encounters(motion, rows), motion.tracks.dimension
    whole, alone = (Encounters(motion, r).felt(field, device) for r in (rows, rows[:, :1]))

    focal, slot = np.nonzero(rows[:, 1:] >= 0)
    pairs = Encounters(motion, np.column_stack([rows[focal, 0], rows[focal, slot + 1]]))
    own, other = pairs.states(0), pairs.states(1)
    dx = motion.tracks.space.displacement(own[:, :d], other[:, :d])
    vectors = [motion.tracks.space.tangent(own[:, :d], dx)]
    vectors += [other[:, d:] - own[:, d:]] if motion.order == 2 else []
    splines = _splines(np.linalg.norm(dx, axis=1))[:, None]
    isolated = (pairs.felt(field, device) - alone[focal])[..., None]
    terms = np.concatenate([isolated, *(splines * vector[..., None] for vector in vectors)], axis=2)
    if (driven := sample.driven[focal, slot + 1, None, None]).any():  # they have a law of their own
        terms = np.concatenate([terms * ~driven, terms * driven], axis=2)
    pooled = np.zeros((len(rows), *terms.shape[1:]))
    np.add.at(pooled, focal, terms * sample.shares(field)[focal, slot + 1, None, None])

    # What depends on the particle's own state alone does not count as interaction.
    axes = np.broadcast_to(np.eye(d), (len(rows), d, d))
    moving = [sample.states(0)[:, d:, None]] if motion.order == 2 else []
    own_terms = np.concatenate([alone[..., None], axes, *moving], axis=2)
    interaction = _squared_residual(own_terms, whole)
    if not interaction > _NO_INTERACTION * np.square(whole).sum():
        return None
    return _squared_residual(np.concatenate([own_terms, pooled], axis=2), whole) / interaction


def _splines(distances: Floats) -> Floats:
    """Hat functions, (pairs, knots)."""
    knots = np.unique(np.quantile(distances, np.linspace(0, 1, _KNOTS) ** 2))
    if len(knots) < 2:
        return np.ones((len(distances), 1))
    matrix = BSpline.design_matrix(distances, np.pad(knots, 1, "edge"), 1)
    return np.asarray(matrix.toarray())


def _squared_residual(regressors: Floats, values: Floats) -> float:
    columns = regressors.reshape(values.size, -1)
    norms = np.linalg.norm(columns, axis=0)
    columns = columns[:, norms > 0] / norms[norms > 0]
    fitted = columns @ np.linalg.lstsq(columns, values.ravel())[0]
    return float(np.square(values.ravel() - fitted).sum())
