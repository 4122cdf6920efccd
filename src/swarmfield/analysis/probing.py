"""`probe`: what one neighbour does, found by changing it within recorded clouds.

Attention weights are not forces, and a network's parts mean nothing apart. So every number here is
a difference between two values of the whole field, divided by the neighbour's weight in the cloud.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from swarmfield.analysis.encounters import Encounters
from swarmfield.analysis.pairwise import non_pairwise_share
from swarmfield.arrays import Floats, rms
from swarmfield.core.binding import FieldLike, as_field, bind, motion_for
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field, describe
from swarmfield.data.tracks import Units
from swarmfield.errors import InputError, require_whole
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.models.model import model_in

_BINS, _CELLS = 28, 15
_FEWEST_IN_BIN, _FEWEST_IN_CELL = 20, 8
_STILL = 1e-3  # of the usual relative speed; below it an alignment is rounding error
_KINDS = ["kind", "neighbour_kind"]


@dataclass(frozen=True)
class Probes:
    """In the user's units. A value is NaN where the recording has too few such pairs.

    Attributes:
        curves: `attraction` and, at order 2, `alignment` by `distance`. `scale` is the value at
            which either alone would be as strong as both are in a typical pair.
        maps: `turning` and `speeding` by where the neighbour is, `ahead` and to the `side`. It is
            empty at order 1 and in one dimension.
        non_pairwise: The share of the interaction that no pairwise law explains, for each field.

    Both tables have `quantity`, `pairs` and `value`, which is the mean over the fields, with their
    range from `lower` to `upper`; and `kind` and `neighbour_kind`.
    """

    curves: pd.DataFrame
    maps: pd.DataFrame
    non_pairwise: tuple[float | None, ...]
    units: Units
    order: int
    dimension: int


def probe(
    field: FieldLike | Sequence[FieldLike],
    tracks: Recording,
    *,
    seed: int = 0,
    device: str = "auto",
) -> Probes:
    """Measure a field's interaction among the states of a recording. Several fits give bands."""
    require_whole("`seed`", seed, least=0)
    where, tracks = choose_device(device), as_tracks(tracks)
    given = field if isinstance(field, Sequence) and not isinstance(field, str) else [field]
    bound = [bind(as_field(each, where), tracks) for each in given]
    fields = [each for each, _ in bound]
    _require_comparable(fields)
    motion = motion_for(*bound[0])
    encounters = Encounters.sample(fields[0], motion, np.random.default_rng(seed))
    curves, maps = zip(*(_tables(each, encounters, where) for each in fields), strict=True)
    shares = tuple(non_pairwise_share(each, encounters, where) for each in fields)
    model = model_in(fields[0])
    known = model.record.units if model else Units()
    units = Units(tracks.units.length or known.length, tracks.units.time or known.time)
    return Probes(_banded(curves), _banded(maps), shares, units, motion.order, tracks.dimension)


def _require_comparable(fields: list[Field]) -> None:
    if len({(f.order, f.neighbours, f.radius, f.pooling, f.kinds) for f in fields}) != 1:
        raise InputError(
            "Fits share a band only if they have one order and feel the same neighbours. Fit "
            "them with the same `order`, `neighbours`, `radius` and `pooling`."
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
    observed, shares = encounters.felt(field, device), encounters.shares(field)[:, None]

    def lost(position: Floats, velocity: Floats) -> Floats:
        """By giving the neighbour this state."""
        velocity = space.tangent(position, velocity) if velocity.size else velocity
        changed = encounters.felt(field, device, np.hstack([position, velocity]))
        return np.asarray((observed - changed) / shares)

    # Mirrored through the focal particle, a neighbour pulls the other way and aligns as before.
    pull = (lost(x + dx - 2 * along, w) / 2 * _unit(along)).sum(axis=1)
    kinds = _kinds(field, encounters)
    curves = [_curve("attraction", kinds, distance, pull, np.ones(len(x)))]
    scales = {"attraction": rms(pull)}
    maps = pd.DataFrame(columns=["quantity", *_KINDS, "ahead", "side", "pairs", "value"])
    if field.order == 2:
        dv = space.tangent(x, w) - v
        weights = np.square(dv).sum(axis=1)
        rates = (lost(y, v) * dv).sum(axis=1) / np.where(weights > 0, weights, 1.0)
        curves.append(_curve("alignment", kinds, distance, rates, weights))
        whole = float(np.hypot(rms(pull), rms(rates * np.sqrt(weights))))
        scales = {"attraction": whole, "alignment": whole / (rms(np.sqrt(weights)) or np.inf)}
    if field.order == 2 and d > 1:
        without = Encounters(encounters.motion, np.delete(encounters.rows, 1, axis=1))
        maps = _maps(kinds, along, _unit(v), (observed - without.felt(field, device)) / shares)
    table = pd.concat(curves, ignore_index=True)
    return table.assign(scale=table.quantity.map(scales)), maps


def _kinds(field: Field, encounters: Encounters) -> pd.DataFrame:
    codes, rows = encounters.motion.kinds, encounters.rows[:, :2]
    names = (
        np.full(rows.shape, "")
        if codes is None or not field.kinds
        else np.array(field.kinds)[codes[rows]]
    )
    return pd.DataFrame(names, columns=_KINDS)


def _curve(
    quantity: str, kinds: pd.DataFrame, distance: Floats, values: Floats, weights: Floats
) -> pd.DataFrame:
    """Weighted means in bins that are even in the root of the distance."""
    edges = np.linspace(0, 1, _BINS + 1) ** 2 * (np.quantile(distance, 0.995) or 1.0)
    bins = pd.Categorical(pd.cut(distance, edges.tolist(), labels=False), range(_BINS))
    pairs = kinds.assign(bin=bins, pairs=1, w=weights, r=weights * distance, v=weights * values)
    sums = pairs.groupby([*_KINDS, "bin"], observed=False).sum().reset_index()
    known = (sums.pairs >= _FEWEST_IN_BIN) & (sums.w > sums.pairs * _STILL**2 * weights.mean())
    middles = ((edges[1:] + edges[:-1]) / 2)[sums.bin.astype(int)]
    return sums[_KINDS].assign(
        quantity=quantity,
        distance=(sums.r / sums.w).where(known, middles),
        pairs=sums.pairs,
        value=(sums.v / sums.w).where(known),
    )


def _maps(kinds: pd.DataFrame, dx: Floats, heading: Floats, effect: Floats) -> pd.DataFrame:
    """In the plane, `side` and turning are to the left; in space, towards the neighbour."""
    ahead, planar = (dx * heading).sum(axis=1), dx.shape[1] == 2
    across = heading[:, ::-1] * (-1, 1) if planar else _unit(dx - ahead[:, None] * heading)
    reach = float(np.quantile(np.linalg.norm(dx, axis=1), 0.8)) or rms(dx) or 1.0

    def cells(coordinate: Floats, lowest: float) -> Any:
        edges = np.linspace(lowest, reach, _CELLS + 1)
        return pd.cut(coordinate, edges.tolist(), labels=((edges[1:] + edges[:-1]) / 2).tolist())

    pairs = kinds.assign(
        ahead=cells(ahead, -reach),
        side=cells((dx * across).sum(axis=1), -reach * planar),
        turning=(effect * across).sum(axis=1),
        speeding=(effect * heading).sum(axis=1),
    )[heading.any(axis=1)]
    grid = pairs.groupby([*_KINDS, "ahead", "side"], observed=False)
    means = grid.mean().where(grid.size() >= _FEWEST_IN_CELL).assign(pairs=grid.size())
    table = means.reset_index().melt([*_KINDS, "ahead", "side", "pairs"], var_name="quantity")
    return table.astype({"ahead": float, "side": float})


def _banded(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    values = np.array([table.value for table in tables], dtype=np.float64)
    table = tables[0].assign(value=values.mean(0), lower=values.min(0), upper=values.max(0))
    return table[["quantity", *table.columns.drop("quantity")]]


def _unit(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1.0))
