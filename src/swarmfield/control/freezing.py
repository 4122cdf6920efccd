"""Proposition 2: a field frozen on 2^m intervals converges to the field, at first order."""

import bisect

import numpy as np
import pandas as pd
import torch

from swarmfield.analysis.flow_distance import flow_distance
from swarmfield.core import Cloud, Field, Response, choose_device, cut_window, describe, replaced
from swarmfield.core.binding import FieldLike, States, as_field, bind
from swarmfield.data import Motion, Tracks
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
    """Make a copy of a field that is updated only at the start of each of some intervals.

    The field is first run from `initial`. Within each interval, the copy then answers with the time
    and the group of that run at the interval's start, whatever group it is given. This is the first
    step in the proof that a transformer can be steered along a flow. Noise is left out.

    Args:
        field: A Field, a known system's name, or a model folder.
        initial: A Cloud, or states in any form that `read` takes. Of a recording, each trial's last
            frame is the start.
        until: The length of time that the intervals cover.
        level: There are 2^level equal intervals. It is at most 10.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.

    Returns:
        The frozen Field, which is defined only over that length of time.

    Examples:
        >>> import swarmfield as sf
        >>> def follow(t, cloud, at):  # the velocity is the group's mean position, so x = exp(t)
        ...     return cloud.states.mean(dim=1, keepdim=True).expand_as(at.states)
        >>> law, start = sf.CallableField(follow, order=1), sf.Cloud([[1.0]])
        >>> frozen = sf.freeze(law, start, until=2, level=1)
        >>> [round(frozen(t, start).item(), 3) for t in (0.0, 0.9, 1.1)]
        [1.0, 1.0, 2.718]
    """
    require_whole("level", level, least=0, most=_MOST_LEVELS)
    law, start = bind(as_field(field, choose_device(device)), initial)
    return _Frozen(law, _flow(law, start, until, level, device), stride=1)


@torch.no_grad()
def freezing_errors(
    field: FieldLike, initial: States, *, until: float, levels: int = 5, device: str = "auto"
) -> pd.DataFrame:
    """Measure how the error of `freeze` falls as its intervals get shorter.

    In theory, doubling the number of intervals halves the error.

    Args:
        field: A Field, a known system's name, or a model folder.
        initial: A Cloud, or states in any form that `read` takes. Of a recording, each trial's last
            frame is the start.
        until: How long to run the field and its frozen copies.
        levels: Try 1, 2, 4, ... up to 2^levels intervals. It is at most 10.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.

    Returns:
        A table with a row for each number of `intervals`. `w1` is the largest distance between the
        frozen run and the true one. `order` is the base-2 logarithm of the factor by which the last
        doubling lowered it, and should approach 1.

    Examples:
        >>> import swarmfield as sf
        >>> def follow(t, cloud, at):  # the velocity is the group's mean position, so x = exp(t)
        ...     return cloud.states.mean(dim=1, keepdim=True).expand_as(at.states)
        >>> law, start = sf.CallableField(follow, order=1), sf.Cloud([[1.0]])
        >>> errors = sf.freezing_errors(law, start, until=1, levels=4)
        >>> errors.w1.round(3).tolist()[0]  # with one interval, x gets to 2 and not to e
        0.718
    """
    require_whole("levels", levels, most=_MOST_LEVELS)
    law, start = bind(as_field(field, choose_device(device)), initial)
    true, intervals = _flow(law, start, until, levels, device), 2 ** np.arange(levels + 1)
    frozen = (_Frozen(law, true, 2**levels // int(count)) for count in intervals)
    flows = (_flow(each, start, until, levels, device) for each in frozen)
    errors = np.array([flow_distance(true, flow, order=law.order).w1.max() for flow in flows])
    with np.errstate(divide="ignore", invalid="ignore"):
        order = -np.diff(np.log2(errors), prepend=np.nan)
    return pd.DataFrame({"intervals": intervals, "w1": errors, "order": order})


def _flow(field: Field, start: Tracks, until: float, level: int, device: str) -> Tracks:
    return simulate(field, start, until=until, every=until / 2**level, no_noise=True, device=device)
