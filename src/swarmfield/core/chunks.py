"""Ask a field for its values in pieces that fit in a core's cache, on several cores at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.core.threads import in_parallel

if TYPE_CHECKING:
    from swarmfield.core.field import Field

PAIRS_PER_CHUNK = 2**15  # small enough that a network's activations stay in cache
GPU_CHUNKS = 64  # a GPU needs this many at once to be busy


def fill_in_chunks(
    answer: Tensor, field: "Field", t: float, cloud: Cloud, queries: Cloud, members: Tensor | None
) -> None:
    """Small clouds are prepared several at a time, and a large one once for all its chunks."""
    chunk = _queries_per_chunk(field, cloud, queries)
    clouds_at_once = max(1, chunk // queries.size)

    def spread(work: Callable[[int], None], firsts: range) -> None:
        if field.concurrent and len(firsts) > 1:
            inputs = (cloud.states, cloud.weights, queries.states, *field.parameters())
            in_parallel(work, firsts, *inputs)
        else:
            for first in firsts:
                work(first)

    def serve(first_cloud: int) -> None:
        batch = slice(first_cloud, first_cloud + clouds_at_once)
        respond = field.prepare(t, cloud[batch])

        def fill(first: int) -> None:
            part = (batch, slice(first, first + chunk))
            answer[part] = respond(queries[part], None if members is None else members[part])

        spread(fill, range(0, queries.size, chunk))

    spread(serve, range(0, len(cloud), clouds_at_once))


def _queries_per_chunk(field: "Field", cloud: Cloud, queries: Cloud) -> int:
    keys, pairs = field.keys_per_query(cloud.size), PAIRS_PER_CHUNK
    if cloud.states.is_cuda:
        pairs *= GPU_CHUNKS
    elif field.concurrent and not torch.is_grad_enabled():
        share = -(-len(queries) * queries.size // torch.get_num_threads()) * keys
        pairs = min(pairs, max(share, pairs // 4))  # so that each thread gets a chunk
    return max(1, pairs // keys)


def with_finite_padding(cloud: Cloud) -> Cloud:
    present = cloud.present
    if bool(present.all()):
        return cloud
    # Copies of a real state, since zeros could lie far from the data and overflow a network.
    real = cloud.take(present.to(torch.uint8).argmax(dim=1, keepdim=True))
    filler = torch.where(real.present[..., None], real.states.detach(), 0.0)
    return cloud.with_states(torch.where(present[..., None], cloud.states, filler))
