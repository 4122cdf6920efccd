"""`evaluate`: forecast skill, and the gain from neighbours."""

from swarmfield.core.binding import FieldLike, as_field, bind, motion_for
from swarmfield.core.devices import choose_device
from swarmfield.core.scores import Scores
from swarmfield.data.horizon import natural_horizon, require_reachable, snapshot_horizon
from swarmfield.data.segments import find_segments
from swarmfield.errors import InputError, require_positive, require_whole
from swarmfield.io.reading import Recording
from swarmfield.models.model import model_in
from swarmfield.notes import note
from swarmfield.training.scoring import score, score_snapshots


def evaluate(
    field: FieldLike,
    tracks: Recording,
    *,
    horizon: float | None = None,
    lift: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Scores:
    """Score a model, or a known system as a theory, by forecasting the tracks.

    Args:
        field: A Field, a known system's name, or a model folder.
        horizon: How far ahead. By default a model's own, else one suited to the tracks.
        lift: Use the field as the expected transformer with so many context particles.
        seed: For the resampling behind the intervals, and for any draws of the field.
    """
    require_positive("`horizon`", horizon)
    require_whole("`seed`", seed, least=0)
    where = choose_device(device)
    field, tracks = bind(as_field(field, where, lift, seed), tracks)
    model = model_in(field)
    horizon = horizon or (model.record.horizon if model else None)
    if (tracks.id.codes < 0).all() and tracks.frame_interval is not None:
        note(f"{tracks.source} has no ids, so no particle's forecast can be checked.")
        horizon = horizon or snapshot_horizon(tracks, find_segments(tracks))
        return score_snapshots(field, tracks, horizon, seed, where)
    motion = motion_for(field, tracks)
    horizon = horizon or natural_horizon(tracks, motion.segments)
    if horizon is not None:
        require_reachable(tracks, motion.segments, horizon)
    scores = score(field, model.non_interacting if model else None, motion, horizon, seed, where)
    if not scores.forecasts:
        raise InputError(
            f"{tracks.source}: too little data to score. No particle has both a past to take a "
            "velocity from and a future to compare with. Give a longer recording."
        )
    return scores
