"""Where a simulation begins: given states, the end of a recording, or a fresh sample."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.core import Field, cut_window, describe, law_of, motion_for
from swarmfield.core.outliers import OutOfDistribution
from swarmfield.core.windows import frame_batches
from swarmfield.data import Labels, Motion, Observations, Tracks, Units, assemble, axis_names, coded
from swarmfield.data.coordinates import Coordinates
from swarmfield.data.inputs import driven_rows, space_at, with_driven
from swarmfield.data.kinds import kind_labels
from swarmfield.data.motion import borrow_velocities
from swarmfield.data.tracks import INDIVIDUAL
from swarmfield.dynamics.resampling import resample
from swarmfield.dynamics.step import starting_state
from swarmfield.errors import InputError
from swarmfield.notes import counted, note

_SYSTEM_PARTICLES = 100
_RECENT_FRAMES = 5


@torch.no_grad()
def last_states(field: Field, tracks: Tracks, device: torch.device) -> Tracks:
    """Each trial's last frame, with the velocities and the memory that the field needs."""
    last_frames = tracks.last_frames()
    last = np.isin(tracks.frame_of_row, last_frames)
    states = _within_walls(_with_ids(tracks.select(last)))
    _note_losses(tracks, last_frames)
    if field.order == 1:
        OutOfDistribution(field).add(states).note(states.source)
        return replace(states, velocities=None)

    motion = _across_cuts(motion_for(field, tracks), last_frames)
    known = np.logical_or.reduceat(motion.known[last], states.frame_starts)
    if not known.all():
        row = states.frame_starts[np.argmin(known)]
        trial = f", trial '{states.trial[row]}'" if tracks.has_trials else ""
        raise InputError(
            f"{tracks.source}{trial}: a second-order field needs starting velocities, and no "
            "particle in the last frame has one or was seen in the frame before. Add the columns "
            f"{', '.join(axis_names('v', tracks.dimension))}, or give a recording with ids."
        )
    if borrowed := int((~motion.known[last]).sum()):
        note(
            f"{tracks.source}: {counted(borrowed, 'particle')} had no past to take a velocity "
            "from, and will start with that of their nearest neighbours."
        )
    velocities = np.empty_like(states.positions)
    for frames in frame_batches(field, states):
        window = cut_window(motion, tracks.frame_rows(last_frames[frames]), device)
        law, rows = law_of(field, tracks, window.rows), states.frame_rows(frames)
        state = starting_state(law, float(window.times[0]), window.cloud)
        velocities[rows[rows >= 0]] = state.velocity.cpu().numpy()[rows >= 0]
    remembered = {} if motion.memory is None else {"memory": motion.memory[last]}
    return replace(states, velocities=velocities, columns={**states.columns, **remembered})


def _across_cuts(motion: Motion, last_frames: Ints) -> Motion:
    """Velocities for the last frames in which every track has just been cut, as a lone one may be.

    A bounce is real, so its step counts. A jump is not, so the velocity before it is kept.
    """
    tracks, cuts, d = motion.tracks, motion.segments.cuts, motion.tracks.dimension
    frames = np.setdiff1d(last_frames, tracks.frame_of_row[motion.known])
    cut = np.union1d(cuts["jumps"], cuts["bounces"])
    rows = cut[np.isin(tracks.frame_of_row[cut], frames)]
    if not len(rows):
        return motion
    note(
        f"{tracks.source}: {counted(len(rows), 'particle')} jumped or turned abruptly in the last "
        "step, with no neighbour to take a velocity from. Their starting velocities are a guess."
    )
    earlier = pd.Series(np.arange(len(tracks))).groupby(tracks.individual_of_row).shift()
    before = earlier.to_numpy()[rows].astype(np.int64)
    steps = tracks.space.displacement(tracks.positions[before], tracks.positions[rows])
    stepped = steps / (tracks.time[rows] - tracks.time[before])[:, None]
    states, known = motion.states.copy(), motion.known.copy()
    jumped = np.isin(rows, cuts["jumps"])[:, None]
    states[rows, d:], known[rows] = np.where(jumped, states[before, d:], stepped), True
    borrow_velocities(tracks, states[:, d:], known)
    return replace(motion, states=states, known=known)


def _note_losses(tracks: Tracks, last_frames: Ints) -> None:
    last_frames = last_frames[np.diff(last_frames, prepend=-1) > _RECENT_FRAMES]
    usual = np.median(tracks.frame_sizes[last_frames[:, None] - 1 - np.arange(_RECENT_FRAMES)], 1)
    missing = usual - tracks.frame_sizes[last_frames]
    if lost := int(missing[missing > 0.1 * usual].sum()):
        note(
            f"{tracks.source}: the last frame has about {counted(lost, 'particle')} fewer than "
            "the frames before it. Only those that it holds are simulated."
        )


def _within_walls(states: Tracks) -> Tracks:
    space = space_at(states)
    if strays := int(space.outside(states.positions).sum()):
        note(
            f"{states.source}: of the last frame, {counted(strays, 'particle')} outside the arena "
            "will start at the nearest place within it."
        )
    return replace(states, positions=space.brought_inside(states.positions))


def _with_ids(states: Tracks) -> Tracks:
    """Name the particles that have no id, since they are about to have tracks."""
    nameless = states.id.codes < 0
    if not nameless.any():
        return states
    taken = states.id.remove_unused_categories().categories
    numbers = np.arange(len(states)) - states.frame_starts[states.frame_of_row]
    fresh = pd.RangeIndex(numbers.max() + 1)
    if len(taken) and taken.dtype.kind == "i":
        names = taken.append(fresh + taken.max() + 1)
    else:
        names = taken.append(fresh.map("unlabelled-{}".format)) if len(taken) else fresh
    codes = np.where(nameless, len(taken) + numbers, states.id.remove_unused_categories().codes)
    return replace(states, id=coded(codes, names))


def fresh_states(
    field: Field, particles: int | None, runs: int, rng: np.random.Generator
) -> Tracks:
    """Clouds like those a model's recordings began with; for other fields, their default ones."""
    if len(field.trials) > 1:
        raise InputError("Each trial has a law of its own. Give `initial`, with a trial column.")
    size, fitted_on = particles or default_size(field), describe(field).fitted_on
    states, kinds = field.sample_start(size, runs, rng)
    d, known = states.shape[1] // field.order, len(describe(field).individuals)
    rows = Observations(
        "a fresh sample",
        states[:, :d],
        trial=coded(np.repeat(np.arange(runs), size), range(runs)),
        id=coded(np.tile(np.arange(size), runs), range(size)),
        velocities=states[:, d:] if field.order == 2 else None,
        kind=None if kinds is None else kind_labels(kinds, field.kinds),
        units=fitted_on.units if fitted_on else Units(),
        coordinates=(fitted_on and fitted_on.coordinates) or Coordinates(),
        columns={INDIVIDUAL: rng.integers(known, size=len(states))} if known else {},
    )
    return with_driven(assemble(rows, field.space), describe(field).driven)


def default_size(field: Field) -> int:
    fitted_on = describe(field).fitted_on
    return fitted_on.seen.starting_size if fitted_on else _SYSTEM_PARTICLES


def repeated(states: Tracks, particles: int | None, runs: int, rng: np.random.Generator) -> Tracks:
    """Each trial `runs` times; with `particles`, each run is a fresh sample of that size.

    Driven particles are never sampled. They stay as they are, beside the sample.
    """
    if runs == 1 and particles is None:
        return states
    d, vectors = states.dimension, states.states(1 if states.velocities is None else 2)
    parents, drawn, labels, codes = [], [], [], states.kind_codes
    driven = driven_rows(states)
    for first, size in zip(states.frame_starts, states.frame_sizes, strict=True):
        own = first + np.arange(size)
        kept, own = (own[driven[own]], own[~driven[own]]) if particles else (own, own[:0])
        kinds = None if codes is None else codes[own]
        space = space_at(states, slice(first, first + 1))
        for run in range(runs):
            sample, parent = vectors[own], own
            if particles:
                sample, parent = resample(sample, kinds, space, d, particles, rng)
            drawn.append(np.vstack([sample, vectors[kept]]))
            parents.append(np.append(own[parent], kept))
            label = states.trial[first] if runs == 1 else f"{states.trial[first]}/{run}"
            labels.append(label if states.has_trials else run)
    parent, sample = np.concatenate(parents), np.concatenate(drawn)
    trials = np.repeat(np.arange(len(labels)), [len(each) for each in parents])
    rows = replace(rows_like(states, parent, sample), trial=coded(trials, labels))
    if particles:
        numbers = np.concatenate([np.arange(len(each)) for each in parents])
        rows = replace(rows, id=_fresh_ids(numbers, driven[parent], states.id[parent], ()))
    return assemble(rows, states.space)


def renumbered(sample: Tracks, paths: Tracks) -> Tracks:
    """A fresh sample, with ids that no given path has."""
    numbers = np.arange(len(sample)) - sample.frame_starts[sample.frame_of_row]
    driven, rows = driven_rows(sample), np.arange(len(sample))
    ids = _fresh_ids(numbers, driven, sample.id, paths.id.categories.astype(str))
    states = sample.states(1 if sample.velocities is None else 2)
    return assemble(replace(rows_like(sample, rows, states), id=ids), sample.space)


def _fresh_ids(numbers: Ints, kept: Flags, ids: Labels, taken: Iterable[str]) -> Labels:
    """The lowest whole numbers that are free, and for the `kept` rows the ids that they have."""
    codes, names = pd.factorize(np.asarray(ids[kept]).astype(str))
    count, used = int(numbers[~kept].max()) + 1, {*taken, *names}
    if not used:
        return coded(numbers, range(count))
    free = [name for name in map(str, range(count + len(used))) if name not in used][:count]
    numbers = numbers.copy()
    numbers[kept] = count + codes
    return kind_labels(numbers, (*free, *names))


def rows_like(tracks: Tracks, parents: Ints, states: Floats) -> Observations:
    """Rows in new `states`, each with the time, labels and columns of its parent row."""
    d = tracks.dimension
    return Observations(
        tracks.source,
        states[:, :d],
        time=tracks.time[parents] if tracks.has_times else None,
        trial=tracks.trial[parents],
        id=tracks.id[parents],
        velocities=states[:, d:] if states.shape[1] > d else None,
        kind=None if tracks.kind is None else tracks.kind[parents],
        units=tracks.units,
        coordinates=tracks.coordinates,
        columns={name: values[parents] for name, values in tracks.columns.items()},
    )
