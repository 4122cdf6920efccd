"""From Tracks to the split examples of a fit, or to the reason why there can be no fit."""

from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import rms
from swarmfield.errors import InputError
from swarmfield.notes import counted, note
from swarmfield.tracks.estimator import Estimator, choose_estimator, vet_velocities
from swarmfield.tracks.horizon import natural_horizon, require_reachable
from swarmfield.tracks.motion import Motion, estimate_motion
from swarmfield.tracks.segments import Segments, find_segments
from swarmfield.tracks.splits import candidate_splits
from swarmfield.tracks.table import Tracks
from swarmfield.training.examples import Examples, make_examples

_FEWEST_FRAMES = 4  # with labels, to train on
_FEWEST_LABELS = 30


@dataclass(frozen=True)
class Data:
    training: Examples
    validation: Examples
    test: Motion
    estimator: Estimator
    horizon: float | None
    natural_horizon: float | None
    split: str


def prepare_data(tracks: Tracks, order: int, horizon: float | None, seed: int) -> Data:
    segments = find_segments(tracks)
    tracks = vet_velocities(tracks, segments)
    _require_tracks(tracks, segments, order)
    natural = natural_horizon(tracks, segments)
    if horizon is not None:
        require_reachable(tracks, segments, horizon)
    horizon = horizon or natural

    for split in candidate_splits(tracks, horizon or 0.0, seed):
        if not (len(split.training) and len(split.validation) and len(split.test)):
            continue
        estimator = choose_estimator(split.training, find_segments(split.training), order)
        training = make_examples(split.training, order, estimator, horizon)
        validation = make_examples(split.validation, order, estimator, horizon)
        enough = (
            len(training.frames) >= _FEWEST_FRAMES and training.labelled.sum() >= _FEWEST_LABELS
        )
        if enough and len(validation.frames):
            _require_motion(training)
            _note_limits(tracks, segments)
            test = estimate_motion(split.test, order, estimator)
            return Data(training, validation, test, estimator, horizon, natural, split.method)
    shorter = ", or a shorter --horizon" if horizon != natural else ""
    raise InputError(
        f"{tracks.source}: too little data. {counted(tracks.frame_count, 'frame')} in "
        f"{counted(tracks.trial_count, 'trial')} cannot be split into parts to train, validate "
        f"and test on. Give more frames or more trials{shorter}."
    )


def _require_tracks(tracks: Tracks, segments: Segments, order: int) -> None:
    if segments.before.any() or (order == 1 and tracks.velocities is not None):
        return
    if not tracks.has_times:
        fault = "there is no time or frame column. Add one, or name it with --columns time=NAME"
    elif tracks.frame_interval is None:
        fault = "too little data: each trial is a single frame. Give a recording"
    elif (tracks.id.codes < 0).all():
        fault = "there are no ids. Add an id column, or name it with --columns id=NAME"
    else:
        fault = (
            "no id appears in two successive frames. Check that the id column names tracks, and "
            "that the particles of a frame share one time"
        )
    raise InputError(f"{tracks.source}: no particle can be followed, since {fault}.")


def _require_motion(examples: Examples) -> None:
    motion = examples.motion
    interval = motion.tracks.frame_interval or 1.0
    if rms(examples.labels[examples.labelled]) * interval**motion.order <= motion.rounding_error:
        what = "moves" if motion.order == 1 else "changes its velocity"
        raise InputError(
            f"{motion.tracks.source}: no particle {what}, so no law can be determined. "
            "Give a recording in which the group is disturbed or has not yet settled."
        )


def _note_limits(tracks: Tracks, segments: Segments) -> None:
    if segments.gaps or segments.jumps:
        cuts = f"{counted(segments.gaps, 'gap')} and {counted(segments.jumps, 'jump')}"
        note(f"{tracks.source}: tracks are cut at {cuts}.")
    if tracks.frame_sizes.max() == 1:
        note(f"{tracks.source} has one particle a frame, so no interaction can be determined.")
    if tracks.kind is not None and len(np.unique(tracks.kind.codes)) > 1:
        note(f"{tracks.source} has several kinds. The model gives them all one law.")
