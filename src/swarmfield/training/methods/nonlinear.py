"""Nonlinear least squares for a few parameters, and their 95% intervals."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import compress

import numpy as np
import torch
from scipy import stats
from scipy.optimize import OptimizeResult, least_squares
from torch import Tensor

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.models.record import Estimate
from swarmfield.notes import note

Errors = Callable[[], Tensor]  # (observations, d), at the parameters' present values
_PROJECTIONS = 30  # iterations, at most
_SENSITIVE = 0.1  # of an estimate


class Unknowns:
    """Tensors as one vector, which holds the logarithms of those that must be positive."""

    def __init__(self, tensors: Mapping[str, Tensor], positive: Collection[str]) -> None:
        self._tensors = list(tensors.values())
        self.names = [
            f"{name}{list(index) or ''}"
            for name, tensor in tensors.items()
            for index in np.ndindex(tensor.shape)
        ]
        self.logs = np.isin(self.names, list(positive))
        given = torch.cat([t.detach().flatten().cpu().double() for t in self._tensors]).numpy()
        self.start = np.log(given, where=self.logs, out=given.copy())
        self._nudge = max(torch.finfo(t.dtype).eps for t in self._tensors) ** (1 / 3)

    @torch.no_grad()
    def assign(self, values: Floats) -> None:
        parts = torch.from_numpy(self._plain(values)).split([t.numel() for t in self._tensors])
        for tensor, part in zip(self._tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))

    @torch.no_grad()
    def residuals(self, values: Floats, errors: Errors) -> Floats:
        self.assign(values)
        return np.asarray(errors().flatten().cpu().numpy())

    def slopes(self, values: Floats, errors: Errors) -> Floats:
        """By differences, which need nothing of a law, not even that it be written in torch."""
        changes = [
            (self.residuals(values + h, errors) - self.residuals(values - h, errors)) / h.sum() / 2
            for h in np.diag(self._nudge * self._sizes(values))
        ]
        return np.asarray(np.nan_to_num(np.column_stack(changes), posinf=0.0, neginf=0.0))

    def projected(self, start: Floats, errors: Errors, linear: Flags) -> Floats:
        """A better start, by variable projection: the `linear` parameters are always at their best.

        That straightens the long, curved valleys in which a strength makes up for an exponent.
        """
        values = start.copy()

        def at_best(others: Floats) -> Floats:
            probes = np.diag(np.where(values == 0, 1.0, values))[linear]
            values[linear], values[~linear] = 0.0, others
            bare = self.residuals(values, errors)
            changes = np.column_stack([self.residuals(values + h, errors) - bare for h in probes])
            shares = -self._inverse(np.nan_to_num(changes))[0] @ np.nan_to_num(bare)
            values[:] += shares @ probes
            return np.asarray((bare + changes @ shares) / (np.linalg.norm(bare) or 1.0))

        with np.errstate(all="ignore"):
            if linear.any() and np.isfinite(at_best(start[~linear])).all() and not linear.all():
                at_best(least_squares(at_best, start[~linear], ftol=1e-4, max_nfev=_PROJECTIONS).x)
        return values

    def solved(
        self, start: Floats, errors: Errors, stop: Callable[[int], bool]
    ) -> OptimizeResult | None:
        """None if the law is not finite at the start. `stop` is asked after each iteration."""

        def check(intermediate_result: OptimizeResult) -> None:
            if stop(intermediate_result.nit):
                raise StopIteration

        if not np.isfinite(first := self.residuals(start, errors)).all():
            return None
        enough = 0.02 / len(first)  # of the cost, which a step of 0.15 standard errors gains
        unit = float(np.linalg.norm(first)) or 1.0  # so that SciPy's tests suit any units
        with np.errstate(all="ignore"):
            fit = least_squares(
                self.residuals,
                start,
                self.slopes,
                x_scale="jac",
                ftol=enough,
                xtol=1e-15,
                gtol=1e-15,
                args=(lambda: errors() / unit,),
                callback=check,
            )
        fit.cost *= unit**2  # so that fits from several starts compare
        return fit

    def estimates(
        self, fit: OptimizeResult, blocks: Ints, independent: float, coarser: Errors
    ) -> dict[str, Estimate]:
        """Each interval is the sampling error plus the error of seeing only frames.

        The first is the sandwich estimate over `blocks` of observations. The second is how far the
        estimate would move under `coarser`, the errors with every other frame left out.
        """
        influence, determined = self._inverse(fit.jac)
        shifts = (influence * fit.fun).reshape(len(fit.x), len(blocks), -1).sum(-1)
        by_block = np.array([np.bincount(blocks, each) for each in shifts])
        freedom = max(independent - 1, 1.0)
        sampling = np.sqrt(np.square(by_block).sum(1) * by_block.shape[1] / freedom)
        moved = self._inverse(self.slopes(fit.x, coarser))[0] @ self.residuals(fit.x, coarser)
        rounding = 100 * self._nudge**3 * self._sizes(fit.x) + 1e-8 * np.abs(fit.x)
        margins = stats.t.ppf(0.975, freedom) * sampling + rounding
        large = np.abs(moved) > np.maximum(margins, _SENSITIVE * self._sizes(fit.x))
        if names := ", ".join(compress(self.names, large & determined)):
            note(
                f"The estimate of {names} changes much when every other frame is left out, so it "
                "may be further off than its interval says. That takes finer or cleaner frames."
            )
        margins = margins + np.abs(moved)
        margins = np.where(determined & (independent >= 2), margins, np.inf)
        ends = (self._plain(x).tolist() for x in (fit.x, fit.x - margins, fit.x + margins))
        return {
            name: Estimate(value, (low, high) if math.isfinite(high - low) else None)
            for name, value, low, high in zip(self.names, *ends, strict=True)
        }

    def _inverse(self, slopes: Floats) -> tuple[Floats, Flags]:
        """The pseudo-inverse, and which parameters no change of the others can make up for."""
        sizes = np.linalg.norm(slopes, axis=0) + 1e-300
        inverse = np.linalg.pinv(slopes / sizes, rcond=max(1e-7, 30 * self._nudge**2))
        determined = np.isclose(np.diag(inverse @ (slopes / sizes)), 1.0, atol=1e-3)
        return inverse * determined[:, None] / sizes[:, None], determined

    def _sizes(self, values: Floats) -> Floats:
        least = np.where(self.start == 0, 1e-2, 1e-3 * np.abs(self.start))
        return np.where(self.logs, 1.0, np.maximum(np.abs(values), least))

    def _plain(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(values, where=self.logs, out=values.copy())
