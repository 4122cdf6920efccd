"""The error bounds of Biswal, Elamvazhuthi and Sonthalia, each beside the error measured.

docs/theory.md gives the formulas, and where they depart from the printed ones.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import pdist

from swarmfield.analysis.flow_distance import flow_distance
from swarmfield.analysis.regularity import bind_both, regularity, sup_error, visited
from swarmfield.arrays import Floats, fixed_sample
from swarmfield.core.binding import FieldLike, States
from swarmfield.core.cloud import Cloud
from swarmfield.core.devices import choose_device
from swarmfield.core.expected import ExpectedTransformer
from swarmfield.core.field import Field
from swarmfield.core.transport import wasserstein
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.simulation import simulate
from swarmfield.errors import InputError, require_positive
from swarmfield.geometry import Flat
from swarmfield.notes import aligned

_FRAMES, _PROBES, _DRAWS = 6, 32, 8
_SEQUENCES = 256  # from each frame
_MOST_TRANSPORTED = 2000


@dataclass(frozen=True)
class Bounds:
    """`table` has a row for each result and time: `measured`, `bound`, and whether it is `vacuous`.

    Every bound is an estimate, since the `constants` in it are suprema over samples.
    """

    constants: dict[str, float]
    table: pd.DataFrame

    def __str__(self) -> str:
        constants = aligned({name: f"{value:.4g}" for name, value in self.constants.items()})
        table = self.table.to_string(index=False, float_format="{:.3g}".format, na_rep="")
        return f"All of these are estimates from samples, not certificates.\n{constants}\n\n{table}"


@torch.no_grad()
def bounds(
    model: FieldLike,
    truth: FieldLike,
    initial: States,
    *,
    lift: int,
    until: float | None = None,
    every: float | None = None,
    samples: int = 256,
    seed: int = 0,
    device: str = "auto",
) -> Bounds:
    """Estimate how far the expected transformer of `model` can be from `truth`, and measure it.

    Args:
        initial: States, from which both flows start if `until` is given.
        lift: The number of context particles.
        every: The time between rows; a tenth of `until` by default.
        samples: Sequences for each value of the field in the measured error of Theorem 4.7.
    """
    require_positive("every", every)
    where = choose_device(device)
    model, truth, states = bind_both(model, truth, initial, where)
    if {model.space, truth.space} != {Flat()}:
        raise InputError("The bounds are about open space. Give fields with no box and no sphere.")
    precise = ExpectedTransformer(model, lift, samples=samples, seed=seed)
    lifted, flows = ExpectedTransformer(model, lift, seed=seed), [states]
    if until is not None:
        flows = [
            simulate(
                f, states, until=until, every=every or until / 10, no_noise=True, device=device
            )
            for f in (truth, lifted)
        ]
    smoothness = [regularity(truth, flow, seed=seed, device=device) for flow in flows]
    vectors = np.concatenate([flow.states(truth.order) for flow in flows])
    bound = [bind_both(model, truth, flow, where)[2] for flow in flows]
    clouds = [each for flow in bound for each in visited(truth, flow, where, _FRAMES)]
    rng = np.random.default_rng(seed)
    sampled = np.max(
        [_sampled(precise, model, truth, t, cloud, rng) for t, cloud in clouds], axis=0
    )
    fit_error, sampling, measured, standard_error, force = sampled.tolist()

    lipschitz, diameter = max(each.lipschitz for each in smoothness), _diameter(vectors)
    delta = lipschitz * (diameter / (lift + 1) + sampling)
    constants = {
        "Lipschitz constant L": lipschitz,
        "growth constant M": max(each.growth for each in smoothness),
        "largest |F|": max(each.largest for each in smoothness),
        "diameter": diameter,
        "error on sequences E": fit_error,
        "mean W1 of a sample": sampling,
        "delta": delta,
        "Monte Carlo error": standard_error,
    }
    tables = [_rows("Theorem 4.7", np.array([np.nan]), measured, fit_error + delta, force)]
    if until is not None:
        errors = [sup_error(lifted, truth, flow, device=device) for flow in flows]
        constants["error in the run"] = max(errors)
        tables += _flow_bounds(flows[0], flows[1], truth.order, constants)
    return Bounds(constants, pd.concat(tables, ignore_index=True))


def _sampled(
    lifted: ExpectedTransformer,
    model: Field,
    truth: Field,
    t: float,
    cloud: Cloud,
    rng: np.random.Generator,
) -> list[float]:
    """In one cloud: E, mean W1, the lifted field's error with its own, and the largest force."""
    drawn = torch.as_tensor(rng.integers(cloud.size, size=(_SEQUENCES, lifted.context + 1)))
    sequences = cloud[drawn * 0, drawn]
    fit_error = (model(t, sequences) - truth(t, sequences)).norm(dim=-1).max()
    distances = [
        wasserstein(cloud, sequences[n : n + 1, 1:], sample=_MOST_TRANSPORTED)
        for n in range(_DRAWS)
    ]
    # The particles under the largest force are where the lifted field is most biased.
    forces = truth(t, cloud)[0].norm(dim=-1)
    ranked = forces.argsort(descending=True)
    strongest, others = ranked[: _PROBES // 2], ranked[_PROBES // 2 :]
    probes = cloud[:, torch.cat([strongest, others[:: len(others) // (_PROBES // 2) + 1]])]
    mean, standard_error = lifted.estimate(t, cloud, probes)
    error = (mean - truth(t, cloud, probes)).norm(dim=-1).max()
    found = (fit_error, np.mean(distances), error, standard_error.norm(dim=-1).max(), forces.max())
    return [float(value) for value in found]


def _flow_bounds(
    true: Tracks, lifted: Tracks, order: int, constants: dict[str, float]
) -> list[pd.DataFrame]:
    """Over several trials, the largest measurement at each time."""
    outputs = true.frame_count // true.trial_count
    t = true.frame_times[:outputs] - true.frame_times[0]
    distances = flow_distance(true, lifted, order=order, sample=_MOST_TRANSPORTED).w1.to_numpy()
    radii = np.maximum.reduceat(np.linalg.norm(true.states(order), axis=1), true.frame_starts)
    distances, radii = (each.reshape(-1, outputs).max(axis=0) for each in (distances, radii))
    growth, diameter = constants["growth constant M"], constants["diameter"]
    with np.errstate(over="ignore", invalid="ignore"):
        spread = t * np.exp(2 * constants["Lipschitz constant L"] * t)
        direct = constants["error in the run"] * spread
        combined = 2 * (constants["error on sequences E"] + constants["delta"]) * spread
        support = (radii[0] + 2 * growth * t) * np.exp(3 * growth * t)
    return [
        _rows("Theorem 4.14", t, distances, direct, diameter),
        _rows("Corollary 4.16", t, distances, combined, diameter),
        _rows("Proposition B.1", t, radii, support, radii[0] + constants["largest |F|"] * t),
    ]


def _rows(
    result: str,
    time: Floats,
    measured: Floats | float,
    bound: Floats | float,
    trivial: Floats | float,
) -> pd.DataFrame:
    """A bound is vacuous above `trivial`, which holds without it."""
    columns = {"result": result, "time": time, "measured": measured, "bound": bound}
    return pd.DataFrame({**columns, "vacuous": np.greater(bound, trivial), "basis": "estimate"})


def _diameter(states: Floats) -> float:
    """Among the states farthest from the middle, and a sample of the rest."""
    outer = np.argsort(np.linalg.norm(states - states.mean(axis=0), axis=1))[-1000:]
    chosen = np.union1d(outer, fixed_sample(np.arange(len(states)), 2000))
    return float(pdist(states[chosen]).max(initial=0.0))
