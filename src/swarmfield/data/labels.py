"""Labels of trials, ids and kinds: a small code for each row, and the user's name for each code."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    Labels = pd.Categorical[Any]
else:
    Labels = pd.Categorical


def coded(codes: ArrayLike, names: Any) -> Labels:
    """The labels `names[codes]`, where a code of -1 is no label."""
    labels: Labels = pd.Categorical.from_codes(np.asarray(codes), pd.Index(names))
    return labels


def uniform_labels(count: int, label: int | str | None) -> Labels:
    """One label for every row, or with None no label for any."""
    return coded(
        np.full(count, -1 if label is None else 0, np.int8), [0 if label is None else label]
    )


def as_column(labels: Labels) -> object:
    """The labels as an ordinary column of integers or text."""
    names = labels.categories
    if names.dtype.kind == "i" and (labels.codes < 0).any():
        names = names.astype("Int64")  # plain integers would turn to floats beside a gap
    return names.array.take(labels.codes, allow_fill=True)
