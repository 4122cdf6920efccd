"""The error bounds of Biswal, Elamvazhuthi and Sonthalia, each beside the error measured.

docs/theory.md gives the formulas, and where they depart from the printed ones.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import pdist

from swarmfield.analysis.flow_distance import flow_distance
from swarmfield.analysis.regularity import bind_both, regularity, sup_error, visited
from swarmfield.analysis.results import Result
from swarmfield.arrays import Floats, fixed_sample
from swarmfield.core import Cloud, Field, FieldLike, States, choose_device, describe
from swarmfield.core.expected import ExpectedTransformer
from swarmfield.core.transport import wasserstein
from swarmfield.data import Tracks
from swarmfield.dynamics.simulation import simulate
from swarmfield.errors import InputError, require_positive
from swarmfield.geometry import Flat

_FRAMES, _PROBES, _DRAWS = 6, 32, 8
_SEQUENCES = 256  # from each frame
_MOST_TRANSPORTED = 2000


@dataclass(frozen=True, repr=False)
class Bounds(Result):
    """What `bounds` returns: each of the paper's bounds, beside the error that was measured.

    Every bound is an estimate and not a guarantee, because its constants are the largest values
    found in a sample of states.

    Attributes:
        constants: The estimated constants by name, such as the Lipschitz constant.
        table: A row for each `result` of the paper and each `time`, with the `measured` value and
            its `bound`. The bound is `vacuous` if it is too large to say anything.

    Examples:
        >>> import swarmfield as sf
        >>> decay = sf.CallableField(lambda t, cloud, at: -at.states, order=1)
        >>> found = sf.bounds(decay, decay, sf.Cloud([[0.0], [3.0]]), lift=2)
        >>> found.constants["diameter"], round(found.constants["Lipschitz constant L"], 6)
        (3.0, 1.0)
    """

    constants: dict[str, float]
    table: pd.DataFrame

    def lines(self) -> dict[str, str]:
        """The constants, rounded."""
        return {name: f"{value:.4g}" for name, value in self.constants.items()}

    def __repr__(self) -> str:
        return f"<Bounds: {', '.join(self.table.result.unique())}>"

    def __str__(self) -> str:
        constants = super().__str__()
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
    """Estimate how far the expected transformer of a model can be from the true law.

    It evaluates the error bounds of Biswal, Elamvazhuthi and Sonthalia, and measures the errors
    that they bound. Both fields must be in open space, and their noise is left out.

    Args:
        model: The approximate law. A Field, a known system's name, or a model folder.
        truth: The true law, in any of the same forms.
        initial: A Cloud, or states in any form that `read` takes. If `until` is given, both laws
            are run from them.
        lift: The number of context particles of the expected transformer.
        until: How long to run both laws. Without it, only the error of the field is bounded, and
            not that of the motion.
        every: The time between rows of the table. By default it is a tenth of `until`.
        samples: How many sequences to average for each value of the field, when measuring the error
            of Theorem 4.7.
        seed: The seed of all random draws.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.

    Returns:
        Bounds, with the estimated `constants` and a `table` of bounds and measured errors.

    Examples:
        >>> import swarmfield as sf
        >>> decay = sf.CallableField(lambda t, cloud, at: -at.states, order=1)
        >>> biased = sf.CallableField(lambda t, cloud, at: 0.25 - at.states, order=1)
        >>> table = sf.bounds(biased, decay, sf.Cloud([[0.0], [3.0]]), lift=2).table
        >>> table.measured.tolist(), bool((table.measured <= table.bound).all())
        ([0.25], True)
    """
    require_positive("every", every)
    where = choose_device(device)
    model, truth, states = bind_both(model, truth, initial, where)
    if any(describe(f).inputs or describe(f).driven or f.space.exits for f in (model, truth)):
        raise InputError(
            "The bounds are about a closed group, whose law depends on its states alone. Give "
            "fields with no `inputs`, no `driven` kinds and no `exit`, or use `sup_error`."
        )
    if {model.space, truth.space} != {Flat()}:
        raise InputError("The bounds are about open space. Give fields with no box and no sphere.")
    if describe(truth).memory:
        raise InputError(
            "The bounds are about a true law of the state alone, and `truth` has memory. Give a "
            "known system, or a model fitted with `memory=0`."
        )
    precise = ExpectedTransformer(model, lift, samples=samples, seed=seed)
    lifted, flows = ExpectedTransformer(model, lift, seed=seed), [states]
    if until is not None:
        every = every or until / 10
        flows = [
            simulate(field, states, until=until, every=every, no_noise=True, device=device)
            for field in (truth, lifted)
        ]
    smoothness = [regularity(truth, flow, seed=seed, device=device) for flow in flows]
    vectors = np.concatenate([flow.states(truth.order) for flow in flows])
    bound = [bind_both(model, truth, flow, where)[2] for flow in flows]
    clouds = [each for flow in bound for each in visited(truth, flow, where, _FRAMES)]
    rng = np.random.default_rng(seed)
    sampled = np.max([_sampled(precise, truth, t, cloud, rng) for t, cloud in clouds], axis=0)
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
    # The last entry of a row is a limit that holds without the theorem.
    rows = [("Theorem 4.7", np.nan, measured, fit_error + delta, force)]
    if until is not None:
        errors = [sup_error(lifted, truth, flow, device=device) for flow in flows]
        constants["error in the run"] = max(errors)
        rows += _flow_bounds(flows[0], flows[1], truth.order, constants)
    table = pd.DataFrame(rows, columns=["result", "time", "measured", "bound", "trivial"])
    trivial = table.pop("trivial")
    return Bounds(constants, table.assign(vacuous=table.bound > trivial, basis="estimate"))


def _sampled(
    lifted: ExpectedTransformer, truth: Field, t: float, cloud: Cloud, rng: np.random.Generator
) -> list[float]:
    """E, the mean W1, the lifted field's error, its standard error and the largest force."""
    drawn = torch.as_tensor(rng.integers(cloud.size, size=(_SEQUENCES, lifted.context + 1)))
    sequences = cloud[drawn * 0, drawn]
    fit_error = (cast(Field, lifted.model)(t, sequences) - truth(t, sequences)).norm(dim=-1).max()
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
) -> list[tuple[Any, ...]]:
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
    results = {
        "Theorem 4.14": np.broadcast(t, distances, direct, diameter),
        "Corollary 4.16": np.broadcast(t, distances, combined, diameter),
        "Proposition B.1": np.broadcast(t, radii, support, radii[0] + constants["largest |F|"] * t),
    }
    return [(name, *row) for name, rows in results.items() for row in rows]


def _diameter(states: Floats) -> float:
    """Among the states farthest from the middle, and a sample of the rest."""
    outer = np.argsort(np.linalg.norm(states - states.mean(axis=0), axis=1))[-1000:]
    chosen = np.union1d(outer, fixed_sample(np.arange(len(states)), 2000))
    return float(pdist(states[chosen]).max(initial=0.0))
