"""The codes that a fit starts from. Gradient steps alone are slow to find who differs, and how."""

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.core import Description
from swarmfield.models import Settings
from swarmfield.training.budget import Budget
from swarmfield.training.differences.kind_law import Sample
from swarmfield.training.differences.kinds import with_found_kinds
from swarmfield.training.differences.pairs import MOST_PAIRS, RecordedPairs
from swarmfield.training.preparation import Data

_PAIRS_A_SECOND, _PAIRS_A_STEP, _FEWEST_PAIRS = 20_000, 2000, 200_000
_STRETCH = 2.0  # so that a difference is large beside what the training will change


def first_codes(data: Data, settings: Settings, budget: Budget) -> Floats:
    """Its gains as a sender and a receiver, its kind as a point on a circle, and its own drive."""
    work = settings.steps * _PAIRS_A_STEP if settings.steps else budget.seconds * _PAIRS_A_SECOND
    felt = Description(
        neighbours=settings.neighbours if isinstance(settings.neighbours, int) else None,
        radius=settings.radius,
        pooling="sum" if settings.pooling == "sum" else "mean",
    )
    most = np.clip(work, _FEWEST_PAIRS, MOST_PAIRS)
    pairs = RecordedPairs.of(data.training, felt, data.estimator.smooth, most)
    law = with_found_kinds(Sample(pairs, len(data.individuals), data.training.labels[pairs.rows]))
    angles = 2 * np.pi * law.kinds / law.count
    kinds = np.column_stack([np.cos(angles), np.sin(angles)]) * (law.count > 1)
    gains = np.column_stack([law.gains[:, :2], law.gains[:, 2:].sum(1)])
    return np.hstack([gains, _STRETCH * kinds])[:-1]
