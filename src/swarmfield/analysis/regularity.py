"""Suprema of a field, estimated over the states that a recording or a run visits.

F is the derivative of the whole state, so (v, a) at order 2, as in Assumption 4.3 of Biswal,
Elamvazhuthi and Sonthalia. A supremum over samples can only fall short of the true one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import spread_evenly
from swarmfield.core.binding import FieldLike, States, as_field, bind
from swarmfield.core.cloud import Cloud
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field
from swarmfield.core.windows import cut_window
from swarmfield.data.motion import Motion
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.state import State
from swarmfield.errors import InputError, require_whole
from swarmfield.io.reading import as_tracks
from swarmfield.notes import Tabulated

_FRAMES = 24
_PARTICLES = 48  # in a larger cloud, moving one would change the field by less than its rounding
_MOVED = 12
_NUDGE = 1e-3  # of the spread of the states


@dataclass(frozen=True)
class Regularity(Tabulated):
    """Estimates from samples.

    Attributes:
        in_state, in_measure: The steepest change of F with the state, and with the cloud in W1.
        growth: The largest |F| / (1 + |z| + mean |z_j|).
        largest: The largest |F|.
    """

    in_state: float
    in_measure: float
    growth: float
    largest: float

    @property
    def lipschitz(self) -> float:
        return max(self.in_state, self.in_measure)

    def lines(self) -> dict[str, str]:
        values = {"Lipschitz in the state": self.in_state, "Lipschitz in W1": self.in_measure}
        values |= {"growth": self.growth, "largest value": self.largest}
        return {name: f"{value:.4g} (estimate)" for name, value in values.items()}


@torch.no_grad()
def regularity(
    field: FieldLike, states: States, *, seed: int = 0, device: str = "auto"
) -> Regularity:
    """Estimate a field's Lipschitz and growth constants, over up to 24 frames of the states."""
    require_whole("`seed`", seed, least=0)
    where = choose_device(device)
    field, tracks = bind(as_field(field, where), states)
    if field.local or field.space.walled:
        raise InputError(
            "A field of the nearest, of a radius or of an arena jumps where neighbours change or "
            "particles bounce, so it has no Lipschitz constant. Give one of all particles."
        )
    rng = np.random.default_rng(seed)
    vectors = tracks.states(field.order).reshape(len(tracks), field.order, -1)
    spreads = np.sqrt(vectors.var(axis=0).mean(axis=1))
    nudges = _NUDGE * np.where(spreads > 0, spreads, spreads.max() or 1.0).repeat(tracks.dimension)
    found = []
    for t, cloud in visited(field, tracks, where):
        sizes, lengths = _whole(field, t, cloud, None).norm(dim=-1), cloud.states.norm(dim=-1)
        growth = (sizes / (1 + lengths + lengths.mean())).max()
        few = cloud[:, torch.as_tensor(rng.permutation(cloud.size)[:_PARTICLES])]
        steps = torch.diag(cloud.states.new_tensor(nudges))
        slopes = (
            _slope_in_state(field, t, cloud, few, steps),
            _slope_in_measure(field, t, few, steps),
        )
        found.append([*slopes, float(growth), float(sizes.max())])
    return Regularity(*np.max(found, axis=0).tolist())


@torch.no_grad()
def sup_error(
    field: FieldLike, reference: FieldLike, states: States, *, device: str = "auto"
) -> float:
    """Estimate the largest distance between two fields, over up to 24 frames of the states."""
    where = choose_device(device)
    one, other, tracks = bind_both(field, reference, states, where)
    gaps = (one(t, cloud) - other(t, cloud) for t, cloud in visited(one, tracks, where))
    return float(torch.stack([gap.norm(dim=-1).max() for gap in gaps]).max())


def bind_both(
    first: FieldLike, second: FieldLike, states: States, device: torch.device
) -> tuple[Field, Field, Tracks]:
    """Two fields that can be asked about the same clouds, and the tracks of those."""
    states = states if isinstance(states, Cloud) else as_tracks(states)
    (one, tracks), (other, others) = (bind(as_field(f, device), states) for f in (first, second))
    if one.order != other.order:
        raise InputError(
            f"One field has order {one.order} and the other {other.order}. Give two of one order."
        )
    if one.kinds and other.kinds and one.kinds != other.kinds:
        raise InputError(
            f"One field has the kinds {one.kinds} and the other {other.kinds}. Give both the same "
            "kinds, in one order."
        )
    return one, other, others if other.kinds else tracks


def visited(
    field: Field, tracks: Tracks, device: torch.device, most: int = _FRAMES
) -> Iterator[tuple[float, Cloud]]:
    """Times and clouds, spread evenly from the first frame to the last."""
    motion = Motion.as_given(tracks, field.order)
    for frame in spread_evenly(np.arange(tracks.frame_count), most):
        window = cut_window(motion, tracks.frame_rows(frame[None]), device)
        yield float(window.times[0]), window.cloud


def _whole(field: Field, t: float, cloud: Cloud, at: Cloud | None) -> Tensor:
    highest = field(t, cloud, at)
    return torch.cat([(at or cloud).states[..., highest.shape[-1] :], highest], dim=-1)


def _slope_in_state(field: Field, t: float, cloud: Cloud, probes: Cloud, steps: Tensor) -> float:
    probes = probes[torch.zeros(len(steps), dtype=torch.int64)]
    ahead, behind = (
        _whole(field, t, cloud, _moved(field, probes, sign * steps[:, None])) for sign in (1, -1)
    )
    return _steepest(ahead - behind, 2 * steps.diagonal())


def _slope_in_measure(field: Field, t: float, cloud: Cloud, steps: Tensor) -> float:
    """Moving one of n particles by h moves the cloud by h / n in W1."""
    copies, slopes = cloud[torch.zeros(len(steps), dtype=torch.int64)], []
    for particle in range(min(cloud.size, _MOVED)):
        shift = torch.zeros_like(copies.states)
        shift[:, particle] = steps
        ahead, behind = (field(t, _moved(field, copies, sign * shift), copies) for sign in (1, -1))
        slopes.append(_steepest(ahead - behind, 2 * steps.diagonal() / cloud.size))
    return max(slopes)


def _moved(field: Field, cloud: Cloud, change: Tensor) -> Cloud:
    """Within the field's Space."""
    d = change.shape[-1] // field.order
    velocities = (cloud.states + change)[..., d:]
    return State(field.space, cloud, change[..., :d], velocities).cloud


def _steepest(changes: Tensor, lengths: Tensor) -> float:
    """The largest spectral norm among Jacobians, from changes (axes, probes, outputs)."""
    jacobians = (changes / lengths[:, None, None]).transpose(0, 1)
    if not bool(jacobians.isfinite().all()):
        return float("inf")
    return float(torch.linalg.matrix_norm(jacobians, ord=2).max())
