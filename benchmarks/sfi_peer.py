"""StochasticForceInference on the same recording, with a pair basis that suits the law.

It is Brückner, Ronceray and Broedersz's underdamped Langevin inference, at its own defaults. The
basis is dx and dv, each times a constant and Gaussians of the distance, summed over pairs.
"""

import sys
from collections.abc import Sequence

import numpy as np

from benchmarks.truths import Law
from swarmfield.arrays import Floats


def infer(positions: Floats, every: float, widths: Sequence[float]) -> tuple[Law, float]:
    """The drift and the noise strength, from positions (runs, frames, particles, d)."""
    try:
        import jax.numpy as jnp
        from SFI import TrajectoryCollection, UnderdampedLangevinInference
        from SFI.statefunc import make_interactor
    except ImportError:
        sys.exit('This benchmark runs beside a peer. Install it with: pip install ".[peers]"')
    size, d = positions.shape[-2:]
    rates = jnp.array([0.0, *(0.5 / width**2 for width in widths)])

    def pair(x: Floats, *, v: Floats) -> Floats:
        dx, dv = x[1] - x[0], v[1] - v[0]
        kernels = jnp.exp(-rates * (dx @ dx))
        return jnp.hstack([jnp.outer(dx, kernels), jnp.outer(dv, kernels)])

    pairs = make_interactor(pair, dim=d, rank=1, K=2, n_features=2 * len(rates), needs_v=True)
    first, *others = (TrajectoryCollection.from_arrays(X=run, dt=every) for run in positions)
    inference = UnderdampedLangevinInference(first.concat(others))
    inference.compute_diffusion_constant()
    inference.infer_force_linear(pairs.dispatch_pairs(return_as="basis"))

    def drift(x: Floats, v: Floats) -> Floats:
        """Scaled from a sum to a mean, so that it too can meet another group size."""
        clouds = zip(x.reshape(-1, *x.shape[-2:]), v.reshape(-1, *x.shape[-2:]), strict=True)
        sums = [inference.force_inferred(jnp.asarray(p), v=jnp.asarray(u)) for p, u in clouds]
        return np.reshape(sums, x.shape) * size / x.shape[-2]

    return drift, float(np.sqrt(2 * abs(np.trace(inference.diffusion_average)) / d))
