"""A code is a few learned numbers that say how one particle differs from the others.

The first is the gain on its effect on others, less 1, and the second that on their effect on it.
The rest mean nothing by themselves: the networks take them as they take a particle's inputs.
"""

import torch
from torch import Tensor

from swarmfield.core import Cloud, Pairs
from swarmfield.core.cloud import with_columns
from swarmfield.data.tracks import INDIVIDUAL

CODE = "individual code"  # the column, (batch, particles, CODE_SIZE)
INFLUENCE, SUSCEPTIBILITY, GAINS = 0, 1, 2
CODE_SIZE = GAINS + 3


def with_codes(cloud: Cloud, codes: Tensor | None) -> Cloud:
    """Each particle's row of the table, unless the cloud has codes. A stranger's is typical."""
    if codes is None or CODE in cloud.columns:
        return cloud
    numbers = cloud.columns.get(INDIVIDUAL, torch.full_like(cloud.weights, -1)).long()
    if bool((numbers < 0).any()):
        numbers = numbers.where(numbers >= 0, typical(codes))
    return with_columns(cloud, {CODE: torch.embedding(codes, numbers)})


@torch.no_grad()
def typical(codes: Tensor) -> Tensor:
    """Who is nearest to the median. The median itself could lie between two kinds."""
    return (codes - codes.median(0).values).square().sum(1).argmin()


def pair_gains(pairs: Pairs, queries: Cloud) -> Tensor:
    """(1, batch, queries, keys)."""
    feeling = 1 + queries.columns[CODE][..., SUSCEPTIBILITY, None]
    return (feeling * (1 + pairs.column(CODE)[..., INFLUENCE]))[None]
