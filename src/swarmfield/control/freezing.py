"""Proposition 2: a field frozen on 2^m intervals converges to the field, at first order."""

import bisect

import numpy as np
import pandas as pd
import torch

from swarmfield.analysis.flow_distance import flow_distance
from swarmfield.core.binding import FieldLike, States, as_field, bind
from swarmfield.core.calling import Response
from swarmfield.core.cloud import Cloud
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field, describe, replaced
from swarmfield.core.windows import cut_window
from swarmfield.data.motion import Motion
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.simulation import simulate
from swarmfield.errors import require_whole

_MOST_LEVELS = 10


class _Frozen(Field):
    """On each interval, the field as it was at that interval's start, within the flow's cloud."""

    def __init__(self, field: Field, flow: Tracks, stride: int) -> None:
        super().__init__()
        self.field, self.motion, self.stride = field, Motion.as_given(flow, field.order), stride
        self.frames = np.arange(flow.frame_count).reshape(flow.trial_count, -1)
        times = flow.frame_times[self.frames[0, ::stride]].tolist()
        self._description = describe(
            field,
            dimension=flow.dimension,
            noise=None,
            tolerance=max(field.tolerance, 1e-8),
            autonomous=False,
            concurrent=False,
            span=(times[0], times[-1]),
            switch_times=tuple(times[1:-1]),
            trials=tuple(str(flow.trial[flow.frame_starts[n]]) for n in self.frames[:, 0]),
        )

    def for_trial(self, label: str) -> "_Frozen":
        index = self.trials.index(self.trial_named(label))
        return replaced(self, trials=(self.trials[index],), frames=self.frames[[index]])

    def prepare(self, t: float, cloud: Cloud) -> Response:
        self.require_within(t, t)
        frame = self.frames[:, self.stride * bisect.bisect_right(self.switch_times, t)]
        then = cut_window(self.motion, self.motion.tracks.frame_rows(frame), cloud.states.device)
        law = self.field.for_trial(self.trials[0])
        return lambda queries, members: law.forward(float(then.times[0]), then.cloud, queries)


def freeze(
    field: FieldLike, initial: States, *, until: float, level: int, device: str = "auto"
) -> Field:
    """The field frozen on 2^level equal intervals of its own flow from `initial`.

    Within an interval it depends on neither the time nor the cloud. Noise is left out.
    """
    require_whole("level", level, least=0, most=_MOST_LEVELS)
    law, start = bind(as_field(field, choose_device(device)), initial)
    flow = simulate(law, start, until=until, every=until / 2**level, no_noise=True, device=device)
    return _Frozen(law, flow, stride=1)


@torch.no_grad()
def freezing_errors(
    field: FieldLike, initial: States, *, until: float, levels: int = 5, device: str = "auto"
) -> pd.DataFrame:
    """For 1, 2, ..., 2^levels `intervals`, the largest `w1` between the frozen flow and the true.

    `order` is the base-2 logarithm of how much the last doubling lowered it.
    """
    require_whole("levels", levels, most=_MOST_LEVELS)
    law, start = bind(as_field(field, choose_device(device)), initial)

    def run(each: Field) -> Tracks:
        return simulate(
            each, start, until=until, every=until / 2**levels, no_noise=True, device=device
        )

    true, intervals = run(law), 2 ** np.arange(levels + 1)
    flows = (run(_Frozen(law, true, 2**levels // int(count))) for count in intervals)
    errors = np.array([flow_distance(true, flow, order=law.order).w1.max() for flow in flows])
    with np.errstate(divide="ignore", invalid="ignore"):
        order = -np.diff(np.log2(errors), prepend=np.nan)
    return pd.DataFrame({"intervals": intervals, "w1": errors, "order": order})
