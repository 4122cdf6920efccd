"""The size and the Lipschitz constant of a controlled field, from the proof of Theorem 2.

With G the field before its projection, and spectral norms,

    |G| <= |W| (sum_h |V_h| + |b|),    Lip G <= 2 |W| sum_h |Q_h| |M_h| |V_h|.

The projection adds 2 sup |G| to the Lipschitz constant. A shift lengthens the values by its size.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from swarmfield.core import Cloud, Field, FieldLike, as_field, bind, choose_device
from swarmfield.errors import InputError, require_whole
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.models import model_in
from swarmfield.models.controlled import ControlledField

_PROBES = 2000
_CLOUDS = 4
_STEP = 1e-5  # of a finite difference


@torch.no_grad()
def control_bounds(
    model: FieldLike, states: Recording | None = None, *, seed: int = 0
) -> pd.DataFrame:
    """Bound how large and how steep the field of a steered model is, and check that by sampling.

    The bounds follow from the norms of the controls. The samples lie all over the sphere and on the
    particles themselves.

    Args:
        model: A Model that `steer` made, or its folder.
        states: States on the sphere, in any form that `read` takes. A few of their frames serve as
            the group. By default the group is the model's own start.
        seed: The seed of the samples.

    Returns:
        A table with a row for each piece of the controls, which lasts from `start` to `end`. `size`
        and `lipschitz` are the largest speed and the steepest slope that were sampled, and
        `size_bound` and `lipschitz_bound` are their bounds.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> start, end = np.eye(3)[None, :1], np.eye(3)[None, 1:2]  # two points on the sphere
        >>> model = sf.steer(end, start, pieces=1, steps=1, quiet=True)
        >>> table = sf.control_bounds(model)
        >>> table.end.tolist(), bool((table["size"] <= table.size_bound).all())
        ([1.0], True)
    """
    require_whole("`seed`", seed, least=0)
    steered = model_in(as_field(model, choose_device("cpu")))
    if steered is None or not isinstance(field := steered.field, ControlledField):
        raise InputError("This field has no controls. Give the model that `steer` made.")
    rng, clouds = np.random.default_rng(seed), [steered.parts.starting_states]
    if states is not None:
        tracks = bind(steered, as_tracks(states))[1]
        clouds = tracks.by_frame(tracks.positions)
        clouds = [clouds[n] for n in rng.permutation(len(clouds))[:_CLOUDS]]

    W, V, Q, M, b, omega = field.controls
    norm = partial(torch.linalg.matrix_norm, ord=2)
    reach = 1 + (omega.norm(dim=-1).amax(1) if field.trials else 0.0)
    size = norm(W) * (reach * norm(V).sum(1) + b.norm(dim=-1))
    lipschitz = 2 * norm(W) * (norm(Q) * norm(M) * norm(V)).sum(1) + 2 * size
    rows = []
    for piece, (start, end) in enumerate(pairwise(field.config.times)):
        fields = [field.for_trial(trial) for trial in field.trials or ("",)]
        found = np.max([_sampled(f, start, Cloud(c), rng) for f in fields for c in clouds], axis=0)
        rows.append((start, end, found[0], float(size[piece]), found[1], float(lipschitz[piece])))
    names = ["start", "end", "size", "size_bound", "lipschitz", "lipschitz_bound"]
    return pd.DataFrame(rows, columns=names)


def _sampled(field: Field, t: float, cloud: Cloud, rng: np.random.Generator) -> list[float]:
    anywhere = field.space.scattered(_PROBES, cloud.states.shape[-1], rng)
    points = np.vstack([anywhere, cloud.states[0, :_PROBES].numpy()])
    moved = field.space.shift(points, _STEP * rng.standard_normal(points.shape))
    here, there = (field(t, cloud, Cloud(each))[0].numpy() for each in (points, moved))
    slopes = np.linalg.norm(there - here, axis=1) / np.linalg.norm(moved - points, axis=1)
    return [float(np.linalg.norm(here, axis=1).max()), float(slopes.max())]
