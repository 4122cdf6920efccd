"""Group frames into padded batches, without letting one large frame pad many small ones."""

from collections.abc import Iterator

import numpy as np

from swarmfield.arrays import Floats, Ints


def similar_sizes(sizes: Ints, *keys: Floats | Ints) -> Iterator[Ints]:
    """Indices of items that agree in every key, and in size within a factor of two."""
    _, group = np.unique(
        np.column_stack([np.ceil(np.log2(sizes)), *keys]), axis=0, return_inverse=True
    )
    order = np.argsort(group.ravel(), kind="stable")
    yield from np.split(order, np.flatnonzero(np.diff(group.ravel()[order])) + 1)
