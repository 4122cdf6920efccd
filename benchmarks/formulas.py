"""Formulas of fitted models, against true laws that are written here in NumPy.

Each error is that of the whole field against the true one, on runs that nothing was fitted to. The
baseline is the best pair law whose functions are cubics in r, fitted to the truth on those runs.
"""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import sympy

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import Figures, flock_recording
from swarmfield.arrays import Floats

STEPS = 1500


def cells(x: Floats) -> Floats:
    """A velocity in 3-D, in pixels: adhesion that fades slowly, and a soft core."""
    r = np.sqrt(truths.squared_distances(x))
    pull = 0.8 * np.exp(-r / 260) - 2.6 / (1 + (r / 70) ** 2) ** 2
    return (pull * truths.differences(x)).mean(-2)


def swimmers(x: Floats, v: Floats) -> Floats:
    """Lengths are thousandths: a pull that saturates, alignment within a soft edge, and drag."""
    r = np.sqrt(truths.squared_distances(x))
    pull, alignment = 1.4 / (1 + r / 7e-4), 1.8 / (1 + (r / 1.3e-3) ** 4)
    return (pull * truths.differences(x) + alignment * truths.differences(v)).mean(-2) - 0.2 * v


def formula_flock(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    table = flock_recording(rng)
    x, v = truths.solve(truths.flock, *rng.random((2, 50, 20, 2)), every=0.5, frames=5)
    figures = compared(table, truths.flock, (x, v), seed)
    alignment, r = sympy.sympify(figures["alignment"]), np.linspace(0, 2, 201)
    found = sympy.lambdify(sympy.Symbol("r"), alignment)(r)
    return figures | {
        "operations in the alignment": int(sympy.count_ops(alignment)),
        "largest error of the alignment, r up to 2": float(np.abs(found - 1 / (1 + r**2)).max()),
    }


def formula_others(seed: int) -> Figures:
    rng, found = np.random.default_rng(seed), {}
    x = truths.solve_first_order(cells, rng.normal(0, 150, (110, 16, 3)), every=0.05, frames=41)
    table = truths.table(x[:100], every=0.05)
    found["cells"] = compared(table, cells, (x[100:, ::5],), seed, order=1)

    x, v = truths.solve(swimmers, *rng.normal(0, 1e-3, (2, 110, 16, 2)), every=0.05, frames=61)
    table = truths.table(x[:100], v[:100], every=0.05)
    found["swimmers"] = compared(table, swimmers, (x[100:, ::5], v[100:, ::5]), seed)

    x, v = rng.normal(0, 0.7, (2, 16, 20, 2))
    x, v = truths.solve_noisy(truths.cohesive, x, v, noise=1.0, every=0.04, frames=1000, rng=rng)
    table, states = truths.table(x[:12], every=0.04), (x[12:, ::25], v[12:, ::25])
    found["noisy"] = compared(table, truths.cohesive, states, seed, model="pair-kernel")
    return {f"{law}: {name}": value for law in found for name, value in found[law].items()}


def compared(
    table: pd.DataFrame,
    law: Callable[..., Floats],
    states: tuple[Floats, ...],
    seed: int,
    **options: object,
) -> Figures:
    model = sf.fit(table, steps=STEPS, seed=seed, quiet=True, **options)
    began = time.monotonic()
    found = sf.formula(model, table, seed=seed, quiet=True)
    seconds = time.monotonic() - began
    states = tuple(each.reshape(-1, *each.shape[-2:]) for each in states)
    true, cloud = law(*states), sf.Cloud(np.concatenate(states, axis=-1))
    fields = {"formula": found.model(0.0, cloud).numpy(), "model": model(0.0, cloud).numpy()}
    fields["best cubics"] = best_cubics(states, true)
    return {
        **found.formula,
        **{f"error, {name}": truths.relative_error(each, true) for name, each in fields.items()},
        "formula against model": found.relative_error,
        "seconds for the formula": seconds,
    }


def best_cubics(states: tuple[Floats, ...], true: Floats) -> Floats:
    """At order 2 it may also have a linear drag."""
    r = np.sqrt(truths.squared_distances(states[0]))
    r = r / r.mean()
    terms = [(r**n * truths.differences(each)).mean(-2) for each in states for n in range(4)]
    regressors = np.stack([*terms, *states[1:]], axis=-1)
    return regressors @ np.linalg.lstsq(regressors.reshape(true.size, -1), true.ravel())[0]
