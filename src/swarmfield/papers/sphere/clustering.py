"""Tokens under self-attention gather into clusters, more slowly the larger beta is."""

import numpy as np
import pandas as pd
import torch

import swarmfield as sf
from swarmfield.papers.study import Result, Study
from swarmfield.reporting.sphere import draw_clustering
from swarmfield.systems.sphere import SelfAttention

_TOKENS = 64
_TOGETHER = 0.999  # the inner product above which two tokens are one cluster
_SHOWN_BETA = 6.0
# The betas, the starts, and the number of output times.
_SCALES = {
    "quick": ((1.0, 6.0), 2, 7),
    "cpu": (tuple(np.arange(1, 19) / 2), 32, 61),
    "paper": (tuple(np.arange(1, 37) / 4), 256, 121),
}


def clustering(study: Study) -> Result:
    betas, starts, outputs = _SCALES[study.scale]
    times, rng = np.linspace(0.0, 30.0, outputs), np.random.default_rng(study.seed)
    tokens = SelfAttention({}).sample(starts * _TOKENS, rng).reshape(starts, _TOKENS, -1)
    start = sf.Cloud(torch.as_tensor(tokens, device=study.device))
    tables, shown = [], {}
    for beta in betas:
        law = SelfAttention({"beta": beta})
        phases = integrate(law, start, 0.0, times[1:].tolist(), tolerance=1e-7)
        clouds = [start, *(phase.cloud(law) for phase in phases)]
        overlaps = torch.stack([cloud.states @ cloud.states.mT for cloud in clouds]) > _TOGETHER
        energies = torch.stack([law.energy(cloud) for cloud in clouds]) / (
            np.exp(beta) / (2 * beta)
        )
        measured = {
            "pairs_together": (overlaps.sum((2, 3)) - _TOKENS) / (_TOKENS * (_TOKENS - 1)),
            "clusters": (1 / overlaps.sum(3)).sum(2),
            "relative_energy": energies,  # over that of a single cluster
        }
        means = {name: each.mean(1).cpu().numpy() for name, each in measured.items()}
        tables.append(pd.DataFrame({"beta": beta, "time": times, **means}))
        if beta == _SHOWN_BETA:
            picks = (0, round(outputs / 15 + 0.2), outputs // 3, outputs - 1)
            shown = {
                f"β = {beta:g}, t = {times[n]:g}": clouds[n].states[0].cpu().numpy() for n in picks
            }
    table = pd.concat(tables, ignore_index=True)
    figure = draw_clustering(table, shown, f"{_TOKENS} tokens; means over {starts} uniform starts")
    settings = {"tokens": _TOKENS, "starts": starts, "together_above": _TOGETHER, "betas": betas}
    summary = table[(table.time == times[-1]) & (table.beta % 1 == 0)]
    return Result(figure, table, summary, settings)
