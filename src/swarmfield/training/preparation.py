"""From Tracks to the split examples of a fit, or to the reason why there can be no fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, rms
from swarmfield.data import Motion, Segments, Tracks, estimate_motion, find_segments
from swarmfield.data.conditions import nearest_distances
from swarmfield.data.estimator import Estimator, choose_estimator, noisy_estimator, vet_velocities
from swarmfield.data.horizon import (
    default_horizon,
    frames_ahead,
    natural_horizon,
    require_reachable,
    snapshot_horizon,
)
from swarmfield.data.individuals import Individual
from swarmfield.data.inputs import Input, before_leaving, driven_rows
from swarmfield.data.kinds import kinds_in, with_kinds
from swarmfield.data.splits import Split, candidate_splits
from swarmfield.data.warning_signs import QUICK_ROWS, WarningSigns
from swarmfield.errors import InputError
from swarmfield.notes import counted, note
from swarmfield.training.examples import (
    Examples,
    has_close_encounters,
    make_examples,
    relative_blur,
    skipped_frames,
)
from swarmfield.training.objectives.rollouts import Schedule

_FEWEST_FRAMES = 4  # with labels, to train on
_FEWEST_LABELS = 30
_OF_A_TRIAL = 0.08  # the longest default horizon, where each trial is split in time
_USUALLY_COUNTED = 0.25  # the share of intervals between whole frames that is enough to learn from
_HARDLY_EVER = 0.002


@dataclass(frozen=True)
class Data:
    training: Examples
    validation: Examples
    test: Motion
    estimator: Estimator
    horizon: float | None
    natural_horizon: float | None
    split: str
    exact: bool = False  # whether the labels are a field's own values
    close_encounters: bool = False  # whether smooth tracks have some too quick for their frames
    inputs: tuple[Input, ...] = ()
    driven: tuple[str, ...] = ()
    individuals: tuple[Individual, ...] = ()  # those who get a code
    codes: Floats | None = None  # theirs, to start from
    snapshots: bool = False  # whether no particle is followed, so that there are no labels

    @cached_property
    def schedule(self) -> Schedule | None:
        """Of the rollouts that noisy data is trained through."""
        if self.estimator.smooth or not (self.horizon and self.natural_horizon):
            return None
        parts = (self.training.motion, self.validation.motion)
        skipped = skipped_frames(parts[0], self.estimator)
        blur = relative_blur(parts[0], self.estimator)
        return Schedule.suited(self.horizon, self.natural_horizon, parts, skipped, blur)

    @cached_property
    def contact(self) -> float | None:
        """The distance that particles hardly ever come within."""
        distances = nearest_distances(self.training.motion.tracks)[1]
        return (float(np.quantile(distances, _HARDLY_EVER)) or None) if len(distances) else None

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """Those that a fit tells apart."""
        kind = self.test.tracks.kind
        return () if kind is None or len(kind.categories) < 2 else tuple(map(str, kind.categories))

    @property
    def parts(self) -> Split:
        parts = (self.training.motion, self.validation.motion, self.test)
        return Split(parts[0].tracks, parts[1].tracks, parts[2].tracks, self.split)

    def __str__(self) -> str:
        words = ["The data is smooth" if self.estimator.smooth else "The data is noisy"]
        if self.test.order == 2 and self.test.memory is None:
            words.append(f"velocities are {self.estimator}")
        if self.horizon is not None:
            unit = self.test.tracks.units.time or ""
            words.append(f"the horizon is {self.horizon:g} {unit}".strip())
        return f"{'; '.join(words)}; the split is by {self.split}."


def prepare_data(
    tracks: Tracks,
    order: int,
    horizon: float | None,
    seed: int,
    kinds: tuple[str, ...] = (),
    treatment: str = "auto",
    every_trial: bool = False,
) -> Data:
    """Kinds are numbered as in `kinds`, for a law that already has its own.

    The `treatment` is "smooth", "noisy", or "auto" to go by the look of the tracks.
    """
    kinds = kinds or kinds_in(tracks)
    tracks = with_kinds(tracks, kinds) if kinds else replace(tracks, kind=None)
    tracks = before_leaving(tracks)
    segments = find_segments(tracks)
    tracks = vet_velocities(tracks, segments)
    _require_tracks(tracks, segments, order)
    if (signs := WarningSigns(tracks, QUICK_ROWS)).mostly_copies:
        raise InputError(f"{tracks.source}: {signs.messages()['coincident']}")
    natural = natural_horizon(tracks, segments)
    if horizon is not None:
        require_reachable(tracks, segments, horizon)
    elif (horizon := default_horizon(tracks, segments)) and every_trial:
        frames = np.median(np.bincount(tracks.frame_trials)[tracks.frame_trials])
        fitting = max(1, int(_OF_A_TRIAL * frames)) * (tracks.frame_interval or horizon)
        horizon = min(horizon, float(f"{fitting:.3g}"))

    for split in candidate_splits(tracks, horizon or 0.0, seed, every_trial):
        if not (len(split.training) and len(split.validation) and len(split.test)):
            continue
        estimator = choose_estimator(
            split.training, find_segments(split.training), order, treatment
        )
        if data := _examples_of(split, order, estimator, horizon, natural):
            _require_motion(data.training)
            _note_limits(tracks, segments)
            _note_unseen_kinds(data)
            return data
    raise _too_little(tracks, ", or a shorter `horizon`" if horizon != natural else "")


def as_snapshots(tracks: Tracks, horizon: float | None, seed: int, one_law: bool = True) -> Data:
    """A split for a first-order model that follows no particle. Its labels are all zero."""
    if tracks.frame_interval is None:
        _require_tracks(tracks, find_segments(tracks), order=2)
    if horizon is not None and not frames_ahead(tracks, horizon).any():
        raise InputError(
            f"{tracks.source}: no two snapshots of a trial are {horizon:g} apart. Give a `horizon` "
            "between one frame and the length of a trial."
        )
    kinds = kinds_in(tracks)
    tracks = with_kinds(tracks, kinds) if kinds else replace(tracks, kind=None)
    tracks = _without_miscounts(tracks)
    horizon = horizon or snapshot_horizon(tracks, find_segments(tracks))
    for split in candidate_splits(tracks, 0.0, seed):
        if split.training.frame_interval and split.validation.frame_interval and len(split.test):
            _note_group(tracks)
            if kinds and one_law:
                note(f"{tracks.source} has several kinds. From snapshots they all get one law.")
            return snapshots_of(split, horizon)
    raise _too_little(tracks)


def _without_miscounts(tracks: Tracks) -> Tracks:
    """A particle that one frame has missed would seem to leap across the cloud."""
    sizes = pd.Series(tracks.frame_sizes)
    usual = (sizes == sizes.groupby(tracks.frame_trials).transform("median")).to_numpy()
    if usual.all():
        return tracks
    if np.mean(usual[1:] & usual[:-1]) < _USUALLY_COUNTED:
        note(
            f"{tracks.source}: the number of particles keeps changing, so the frames are taken as "
            "independent samples. If it is one group with missed detections, the law will be rough."
        )
        return tracks
    odd = counted(int((~usual).sum()), "frame")
    note(
        f"{tracks.source}: left out {odd} with more or fewer particles than is usual in its trial."
    )
    return tracks.select(usual[tracks.frame_of_row], keep_clock=True)


def snapshots_of(split: Split, horizon: float | None) -> Data:
    *fitted, test = (Motion.as_given(p, 1) for p in (split.training, split.validation, split.test))
    training, validation = (Examples(m, np.zeros_like(m.states), m.known) for m in fitted)
    parts = (training, validation, test)
    return Data(*parts, Estimator(smooth=True), horizon, None, split.method, snapshots=True)


def _too_little(tracks: Tracks, remedy: str = "") -> InputError:
    return InputError(
        f"{tracks.source}: too little data. {counted(tracks.frame_count, 'frame')} in "
        f"{counted(tracks.trial_count, 'trial')} cannot be split into parts to train, validate "
        f"and test on. Give more frames or more trials{remedy}."
    )


def as_noisy(data: Data) -> Data | None:
    """The same split under the estimator for noisy data, if it has enough examples that way."""
    training = data.training.motion
    estimator = noisy_estimator(training.tracks, training.segments, training.order)
    noisy = _examples_of(data.parts, training.order, estimator, data.horizon, data.natural_horizon)
    felt = {name: getattr(data, name) for name in ("inputs", "driven", "individuals", "codes")}
    return noisy and replace(noisy, **felt)


def trained_on(data: Data, part: Tracks) -> Data:
    """The same data with only this part of its training tracks."""
    if data.snapshots:
        motion = Motion.as_given(part, 1)
        training = Examples(motion, np.zeros_like(motion.states), motion.known)
    else:
        order, strict = data.test.order, data.close_encounters
        training = make_examples(part, order, data.estimator, data.horizon, strict)
    if len(training.frames) < 2:
        raise _too_little(part)
    return replace(data, training=training)


def _examples_of(
    split: Split, order: int, estimator: Estimator, horizon: float | None, natural: float | None
) -> Data | None:
    training = make_examples(split.training, order, estimator, horizon)
    if close := estimator.smooth and order == 2 and has_close_encounters(training):
        strict = make_examples(split.training, order, estimator, horizon, strict=True)
        if close := bool(strict.labelled.sum() > training.labelled.sum() / 2):
            training = strict
    validation = make_examples(split.validation, order, estimator, horizon, close)
    few = len(training.frames) < _FEWEST_FRAMES or training.labelled.sum() < _FEWEST_LABELS
    if few or not len(validation.frames):
        return None
    test = estimate_motion(split.test, order, estimator)
    return Data(
        training,
        validation,
        test,
        estimator,
        horizon,
        natural,
        split.method,
        close_encounters=close,
    )


def _require_tracks(tracks: Tracks, segments: Segments, order: int) -> None:
    if segments.before.any() or (order == 1 and tracks.velocities is not None):
        return
    if not tracks.has_times:
        fault = "there is no time or frame column. Add one, or name it with `columns='time=NAME'`"
    elif tracks.frame_interval is None:
        fault = "too little data: each trial is a single frame. Give a recording"
    elif (tracks.id.codes < 0).all():
        fault = (
            "there are no ids. Add an id column, name it with `columns='id=NAME'`, or learn from "
            "snapshots with `order=1`"
        )
    else:
        fault = (
            "no id appears in two successive frames. Check that the id column names tracks, and "
            "that the particles of a frame share one time, as they do after `resample`"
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
    nouns = {"gaps": "gap", "jumps": "jump", "bounces": "hard bounce"}
    counts = {noun: len(segments.cuts[name]) for name, noun in nouns.items()}
    if cuts := [counted(count, noun) for noun, count in counts.items() if count]:
        note(f"{tracks.source}: tracks are cut at {' and '.join(cuts)}.")
    _note_group(tracks)


def _note_group(tracks: Tracks) -> None:
    if tracks.frame_sizes.max() == 1:
        note(f"{tracks.source} has one particle a frame, so no interaction can be determined.")


def _note_unseen_kinds(data: Data) -> None:
    motion = data.training.motion
    if motion.kinds is None:
        return
    known = motion.kinds[data.training.labelled | driven_rows(motion.tracks)]
    for kind in np.setdiff1d(np.arange(len(data.kinds)), known):
        note(
            f"{motion.tracks.source}: no particle of the kind '{data.kinds[kind]}' can be followed "
            "in the training part, so its law is a guess."
        )
