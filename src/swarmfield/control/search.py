"""Find the controls of one number of pieces, by descending through the flow."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.control.parameters import Layout
from swarmfield.control.paths import Paths, paths_for
from swarmfield.control.targets import Flow, Target
from swarmfield.core.progress import Monitor
from swarmfield.notes import counted
from swarmfield.training.adam import Adam
from swarmfield.training.budget import Allowance
from swarmfield.training.soap import Soap

_CLOUDS, _PARTICLES = 6, 64  # in a batch
_RATE = 0.07
_SHAKE = 0.2  # tells apart the two halves of a piece, which would otherwise stay alike
_POWER = 4  # of the mean over times and measures, which stands for their maximum
_TURN = 0.25  # radians that a typical particle may move in one step
_POLISH = 0.05  # of the rate
_CHECKS = 8
_CHECKED_CLOUDS, _CHECKED_PARTICLES = 16, 200
_MATCHING_SHARE = 0.3  # of the time, at most
_WIDEST_FOR_SOAP = 600  # numbers in a piece


@dataclass(frozen=True)
class _Batch:
    paths: Tensor  # (grid, clouds, particles, d)
    masses: Tensor  # (clouds, particles)
    scored: Tensor  # (grid - 1, clouds, particles): the weight of each error
    measures: Tensor


class Search:
    def __init__(
        self, target: Target, layout: Layout, monitor: Monitor, seed: int, device: torch.device
    ) -> None:
        self.layout, self.monitor, self.device = layout, monitor, device
        self.flows, self.span = [*target.flows, *target.imitations], target.span
        self.duration = self.span[1] - self.span[0]
        self.measures = {flow.trial: n for n, flow in enumerate(target.flows)}
        self.rng, self.shakes = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        self.rows: Tensor | None = None  # the best so far

    def refine(self, pieces: int, allowance: Allowance) -> Tensor:
        """Grow the controls to so many pieces and train them. They never get worse by it."""
        began = time.monotonic()
        turns = self.layout.speed * self.duration
        steps = pieces * math.ceil(np.clip(turns / _TURN, 8, 64) / pieces)
        paths = [self._follow(flow, steps, self.rows) for flow in self.flows]
        matching = time.monotonic() - began
        best, rows = self._grown(pieces)
        optimiser = (Soap if rows.shape[1] <= _WIDEST_FOR_SOAP else Adam)([rows])

        taken, checks, loss = 0, 0, None
        while not self.monitor.interrupted:
            if (done := allowance.done(taken, time.monotonic() - began)) >= 1:
                break
            self.monitor.update(f"steering with {counted(pieces, 'piece')}", done, loss)
            if int(done * _CHECKS) > checks:
                checks = int(done * _CHECKS)
                best, loss = self._better(best, rows, paths)
                if matching * _CHECKS < _MATCHING_SHARE * allowance.seconds:
                    paths = [
                        p if p.flow.followed else self._follow(p.flow, steps, best) for p in paths
                    ]
                if checks == _CHECKS - 1:
                    rows.data.copy_(best)
            taken += 1
            chosen = [paths[n] for n in self.rng.integers(len(paths), size=_CLOUDS)]
            batch = self._batch(chosen, _PARTICLES, self.rng)
            if self.rows is None and turns > math.pi:
                # Past half a turn, the nearest way to a target is the wrong way round. So the
                # first piece meets the flow's beginning first, and then more and more of it.
                met = (1 / turns) ** max(1 - 1.5 * done, 0.0)
                batch.scored[math.ceil(met * len(batch.scored)) :] = 0
            self._loss(rows, batch, self.rng.uniform(0.4, 1, steps)).backward()
            if torch.nn.utils.clip_grad_norm_([rows], 1.0).isfinite():
                optimiser.step(_RATE * self.layout.scale * min(taken / 10, 1) * _schedule(done))
            rows.grad = None
        self.rows = self._better(best, rows, paths)[0]
        return self.rows

    def _grown(self, pieces: int) -> tuple[Tensor, Tensor]:
        """The controls so far on so many pieces, and a shaken copy to train."""
        coarse = self.layout.start(self.shakes).to(self.device) if self.rows is None else self.rows
        rows = coarse[((torch.arange(pieces) + 0.5) * len(coarse) / pieces).long()]
        shake = torch.randn(rows.shape, generator=self.shakes, dtype=rows.dtype).to(self.device)
        size = 0.0 if self.rows is None else _SHAKE * self.layout.scale
        return rows, (rows + size * shake).requires_grad_()

    @torch.no_grad()
    def _follow(self, flow: Flow, steps: int, rows: Tensor | None) -> Paths:
        grid, steered = np.linspace(*self.span, 2 * steps + 1), None
        if rows is not None and not flow.followed:
            start = torch.as_tensor(flow.clouds[0][None]).to(rows)
            measure = torch.tensor([self.measures[flow.trial]], device=self.device)
            masses = torch.ones_like(start[..., 0])
            step, stages = self.duration / steps, np.full(steps, 2 / 3)
            later = self.layout.roll_out(rows, start, masses, measure, step, stages)
            steered = torch.cat([start, later[:, 0]]).double().cpu().numpy()
        return paths_for(flow, grid, steered)

    @torch.no_grad()
    def _better(self, best: Tensor, rows: Tensor, paths: list[Paths]) -> tuple[Tensor, float]:
        chosen = paths[:: math.ceil(len(paths) / _CHECKED_CLOUDS)]
        batch = self._batch(chosen, _CHECKED_PARTICLES, np.random.default_rng(0))
        finer = np.full(len(batch.paths) - 1, 2 / 3)  # twice the steps of training
        old, new = (float(self._loss(each, batch, finer)) for each in (best, rows))
        return (rows.detach().clone(), new) if new < old else (best, old)

    def _loss(self, rows: Tensor, batch: _Batch, stages: Floats) -> Tensor:
        start, step = batch.paths[0], self.duration / len(stages)
        steered = self.layout.roll_out(rows, start, batch.masses, batch.measures, step, stages)
        finer = len(steered) // len(batch.scored)
        gaps = ((steered[finer - 1 :: finer] - batch.paths[1:]).square().sum(-1) + 1e-8).sqrt()
        errors = (gaps * batch.scored).sum(-1).double()
        return errors.pow(_POWER).mean().pow(1 / _POWER)

    def _batch(self, chosen: list[Paths], most: int, rng: np.random.Generator) -> _Batch:
        size = min(most, max(each.points.shape[1] for each in chosen))
        points, masses, scored = zip(*(_sample(each, size, rng) for each in chosen), strict=True)
        arrays = (np.stack(points, axis=1), np.stack(masses), np.stack(scored, axis=1))
        measures = [self.measures[each.flow.trial] for each in chosen]
        path, mass, weight = (torch.as_tensor(each, device=self.device).float() for each in arrays)
        return _Batch(path, mass, weight, torch.tensor(measures, device=self.device))


def _schedule(done: float) -> float:
    """The rate falls to nothing by the last check. Then the best so far is polished, gently."""
    searched = done * _CHECKS / (_CHECKS - 1)
    return 1 - searched if searched < 1 else _POLISH * (1 - done) * _CHECKS


def _sample(paths: Paths, size: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """Some particles, each with the mass of those nearest to it. That cuts the sampling noise."""
    count = paths.points.shape[1]
    picks, real = np.resize(rng.permutation(count), size), np.arange(size) < count
    masses = real / count
    if size < count:
        middle = paths.points[len(paths.points) // 2]
        masses = np.bincount((middle @ middle[picks].T).argmax(axis=1), minlength=size) / count
    fitted = masses * ~paths.flow.held_out[picks]
    return paths.points[:, picks], masses, np.outer(paths.weights[1:], fitted / (fitted.sum() or 1))
