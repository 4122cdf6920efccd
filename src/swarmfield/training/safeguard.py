"""The last check of a fit: its validation forecasts must not lose to something simpler.

Training takes a few long steps on samples of the group. These forecasts are made as `simulate`
makes them, so they also show a field that runs away only there.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import torch

from swarmfield.arrays import Floats
from swarmfield.core import ProcessGroup
from swarmfield.dynamics.forecasts import Forecasts
from swarmfield.errors import DivergenceError
from swarmfield.models import LearnedField
from swarmfield.models.baselines.sequence import SequenceField
from swarmfield.notes import note, silenced
from swarmfield.training.objectives.objective import beaten
from swarmfield.training.preparation import Data
from swarmfield.training.roaming import roams

_PAIRS = 100_000  # in the frames that forecasts start from
_FEWEST_ORIGINS, _MOST_ORIGINS = 8, 200
_SLIGHT, _CLEAR = 0.01, 0.05  # losses by less than the first never count, and over the last always
_NEXT_TO_NOTHING = 1e-9


def safeguarded(
    field: LearnedField,
    baseline: LearnedField | None,
    own_terms: Collection[str],
    data: Data,
    group: ProcessGroup,
    device: torch.device,
) -> LearnedField:
    """The field itself, or if it loses to its own term or to no force, a better stand-in."""
    if data.horizon is None:
        return field
    motion, size = data.validation.motion, data.validation.group_size
    origins = np.clip(_PAIRS // (size * field.keys_per_query(size)), _FEWEST_ORIGINS, _MOST_ORIGINS)
    with silenced():
        forecasts = Forecasts.plan(field, motion, data.horizon, int(origins))
    if not len(forecasts.rows):
        return field
    frame = np.unique(motion.tracks.frame_of_row[forecasts.rows], return_inverse=True)[1]

    def errors(law: LearnedField) -> Floats:
        try:
            squared = forecasts.errors(forecasts.run(law, device))
        except DivergenceError:
            squared = np.full(len(frame), np.inf)
        by_frame = np.bincount(frame, np.where(np.isnan(squared), np.inf, squared))
        return group.broadcast(by_frame.astype(np.float64))

    idle = field.rebuilt(model=None, own_term="none", speed_limit=None)
    rivals = {"no force at all": errors(idle)}
    # A published network has no own term, and is fitted in order to be compared.
    baseline = None if isinstance(field, SequenceField) or baseline is field else baseline
    if baseline is not None:
        rivals["its own term alone"] = errors(baseline)
    rival = min(rivals, key=lambda name: rivals[name].mean())
    own, best = errors(field), rivals[rival]
    if not np.isfinite(best).all():
        return field
    if np.isfinite(own).all() and not beaten(own, best, _CLEAR, _SLIGHT * best.mean()):
        return field

    if baseline is not None and roams(data):
        baseline = _position_free(baseline, own_terms) or baseline
    stand_ins = _stand_ins(field, baseline, own_terms)
    scored = ((errors(law).mean(), law, words) for law, words in stand_ins)
    error, safe, words = min(scored, key=lambda each: each[0])
    if error >= own.mean():
        return field
    note(
        f"On the validation data the fitted law forecast worse than {rival}, so the model is "
        f"{words}. A longer fit or more data may do better."
    )
    return safe


def _stand_ins(
    field: LearnedField, baseline: LearnedField | None, own_terms: Collection[str]
) -> Iterator[tuple[LearnedField, str]]:
    if (free := _position_free(field, own_terms)) is not None:
        yield free, "that law without the part that depends on position"
    if baseline is not None:
        yield baseline, "the own term alone"
    yield _weakened(field, 0.5), "that law at half its strength"
    yield _weakened(field, _NEXT_TO_NOTHING), "left with no force"


def _position_free(field: LearnedField, own_terms: Collection[str]) -> LearnedField | None:
    """None if its own term is so already, or was asked for as it is."""
    if field.config.own_term != "full" or len(own_terms) == 1:
        return None
    return field.rebuilt(own_term="walls" if field.space.walled else "propulsion")


def _weakened(field: LearnedField, factor: float) -> LearnedField:
    scales = field.config.scales
    return field.rebuilt(scales=replace(scales, output=factor * scales.output))
