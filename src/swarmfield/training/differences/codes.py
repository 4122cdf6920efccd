"""The codes that a fit starts from. Gradient steps alone are slow to find who differs, and how."""

from dataclasses import replace

import numpy as np

from swarmfield.arrays import rms
from swarmfield.core import Description
from swarmfield.models import Settings
from swarmfield.training.budget import Budget
from swarmfield.training.differences.kind_law import KindLaw, Sample
from swarmfield.training.differences.kinds import with_found_kinds
from swarmfield.training.differences.pairs import MOST_PAIRS
from swarmfield.training.differences.radius import likely_radius
from swarmfield.training.preparation import Data

_PAIRS_A_SECOND, _PAIRS_A_STEP, _FEWEST_PAIRS = 20_000, 2000, 200_000
_NEARLY_EXACT = 0.08  # of the labels; other neighbourhoods resemble a radius, but less closely
_STRETCH = 2.0  # so that a difference is large beside what the training will change


def with_first_codes(data: Data, settings: Settings, budget: Budget) -> tuple[Data, Settings]:
    """The settings get a radius if the neighbours were left open and the motion reveals one.

    A code has the gains as a sender and a receiver, the own drive, and the kind on a circle.
    """
    examples, count, smooth = data.training, len(data.individuals), data.estimator.smooth
    work = settings.steps * _PAIRS_A_STEP if settings.steps else budget.seconds * _PAIRS_A_SECOND
    felt = Description(
        neighbours=settings.neighbours if isinstance(settings.neighbours, int) else None,
        radius=settings.radius,
        pooling="sum" if settings.pooling == "sum" else "mean",
    )
    most = np.clip(work, _FEWEST_PAIRS, MOST_PAIRS)

    def kinds_for(felt: Description) -> KindLaw:
        return with_found_kinds(Sample.of(examples, felt, smooth, most, count))

    left_open = settings.neighbours == "auto" and not (settings.radius or data.driven)
    radius = likely_radius(examples, count) if smooth and left_open else None
    law = kinds_for(Description(radius=radius) if radius else felt)
    if radius and rms(law.residuals) < _NEARLY_EXACT * rms(law.sample.labels):
        settings = replace(settings, radius=radius, pooling="mean")
    elif radius:
        law = kinds_for(felt)
    angles = 2 * np.pi * law.kinds / law.count
    kinds = np.column_stack([np.cos(angles), np.sin(angles)]) * (law.count > 1)
    gains = np.column_stack([law.gains[:, :2], law.gains[:, 2:].sum(1)])
    return replace(data, codes=np.hstack([gains, _STRETCH * kinds])[:-1]), settings
