"""`simulate`: a Field and a start to Tracks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from swarmfield.arrays import Floats
from swarmfield.core.cloud import gather_cloud
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field
from swarmfield.errors import DivergenceError, InputError, require_positive, require_whole
from swarmfield.files import PathLike
from swarmfield.formats.reading import Recording, as_tracks
from swarmfield.geometry import Flat, Periodic, Space, Sphere, walled
from swarmfield.models.binding import FieldLike, as_field, bind, note_unfamiliar, placed_in
from swarmfield.simulation.batching import frame_batches, law_of
from swarmfield.simulation.integration import integrate
from swarmfield.simulation.starts import default_size, fresh_states, last_states, repeated
from swarmfield.systems.known import System
from swarmfield.tracks.assembly import Observations, assemble
from swarmfield.tracks.table import Tracks

MOST_ROWS = 50_000_000
MOST_STEPS = 100_000_000


@torch.no_grad()
def simulate(
    field: FieldLike,
    initial: Recording | None = None,
    *,
    until: float,
    every: float,
    particles: int | None = None,
    runs: int = 1,
    no_noise: bool = False,
    periodic: str | Sequence[float | None] | None = None,
    arena: PathLike | None = None,
    sphere: bool = False,
    lift: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Tracks:
    """Integrate a field, and return the start and every `every` after it.

    Args:
        field: A Field, a known system's name, or a model folder.
        initial: States, or a recording to continue from each trial's last frame. Without it, the
            start is a fresh sample.
        until: How long to run, counted from the start.
        every: The time between outputs. It has no effect on the accuracy.
        particles: Start from a fresh sample of this size, imitating `initial` if that is given.
        runs: Repeat each start so many times, with fresh noise and fresh samples.
        no_noise: Leave out the field's noise.
        periodic, arena, sphere: The Space for a fresh sample; `initial` brings its own.
        lift: Use the field as the expected transformer with so many context particles.

    Raises:
        DivergenceError: The run blew up. Its `tracks` hold the output before that.
    """
    outputs = _output_count(until, every)
    require_whole("--particles", particles)
    require_whole("--runs", runs)
    require_whole("--seed", seed, least=0)
    where = choose_device(device)
    field = as_field(field, where, lift, seed)
    rng = np.random.default_rng(seed)
    if sphere or periodic is not None or arena is not None:
        if initial is not None:
            raise InputError(
                "`periodic`, `arena` and `sphere` are for a fresh sample. For `initial`, pass them "
                "to `read`."
            )
        field = placed_in(field, _space(field, periodic, arena, sphere), "A fresh sample")
    if initial is None:
        _require_room((particles or default_size(field)) * runs, outputs)
        start = fresh_states(field, particles, runs, rng)
    else:
        field, tracks = bind(field, as_tracks(initial))
        start = last_states(field, tracks, where)
        _require_room((particles * start.frame_count if particles else len(start)) * runs, outputs)
        start = repeated(start, particles, runs, rng)

    if not start.has_times:
        start = replace(start, time=start.time + field.earliest)
    field.require_within(float(start.time.min()), float(start.time.max()) + until)
    _require_steppable(field, start, until, every)
    # Rounded, so that the third of steps of 0.1 is 0.3.
    elapsed = np.array([float(f"{every * n:.15g}") for n in range(outputs + 1)])
    noise = None if no_noise else torch.Generator().manual_seed(int(seed))
    states, failure = _run(field, start, elapsed, noise, where)
    tracks = _as_tracks(start, elapsed, states)
    if failure is not None:
        raise DivergenceError(failure.time, failure.reason, tracks)
    note_unfamiliar(field, tracks, tracks.states(field.order), "A shorter run would stay nearer.")
    return tracks


def _space(
    field: Field,
    periodic: str | Sequence[float | None] | None,
    arena: PathLike | None,
    sphere: bool,
) -> Space:
    if sphere and periodic is not None:
        raise InputError("A sample cannot be on the sphere and in a box. Drop --periodic.")
    space = Sphere() if sphere else Flat() if periodic is None else Periodic.parse(periodic)
    dimension = space.dimension or field.dimension or System.usual_dimension
    return space if arena is None else walled(space, arena, dimension)


def _output_count(until: float, every: float) -> int:
    require_positive("--until", until)
    require_positive("--every", every)
    count = math.floor(min(until / every, 1e18) + 1e-9)
    if count < 1:
        raise InputError(f"--every is {every:g}, longer than --until, {until:g}. Shorten it.")
    return count


def _require_room(particles: int, outputs: int) -> None:
    if particles * (outputs + 1) > MOST_ROWS:
        raise InputError(
            f"{particles:,} particles at {outputs + 1:,} times make more than {MOST_ROWS:,} rows, "
            "which is the most held in memory. Raise --every, or lower --until or --particles."
        )


def _require_steppable(field: Field, start: Tracks, until: float, every: float) -> None:
    latest = float(np.abs(start.time).max()) + until
    if every < 100 * np.spacing(latest):
        raise InputError(
            f"--every is {every:g}, too fine for a clock that reads {latest:.12g}. Raise it, or "
            "count the recording's time from its start."
        )
    if field.step is not None and until / field.step > MOST_STEPS:
        raise InputError(
            f"--until is {until:g}, which is over {MOST_STEPS:,} of the field's steps of "
            f"{field.step:.3g}. Check that it is in the data's time unit."
        )


def _run(
    field: Field,
    start: Tracks,
    elapsed: Floats,
    noise: torch.Generator | None,
    device: torch.device,
) -> tuple[Floats, DivergenceError | None]:
    """States (outputs, rows of start, order x d), NaN where not reached; and the first failure."""
    states = np.full((len(elapsed), len(start), field.order * start.dimension), np.nan)
    states[0] = start.states(field.order)
    waiting = list(frame_batches(field, start))
    failures = []
    while waiting:
        frames = waiting.pop()
        rows = start.frame_rows(frames)
        cloud = gather_cloud(states[0], rows, device, start.kind_codes)
        began = float(start.frame_times[frames[0]])
        try:
            phases = integrate(
                law_of(field, start, rows), cloud, began, elapsed[1:].tolist(), noise
            )
            for index, phase in enumerate(phases, start=1):
                states[index, rows[rows >= 0]] = phase.cloud(field).states.cpu().numpy()[rows >= 0]
        except DivergenceError as error:
            if len(frames) > 1:  # find the trial at fault, and let the others finish
                states[1:, rows[rows >= 0]] = np.nan
                waiting += np.array_split(frames, 2)
                continue
            trial = f"in trial '{start.trial[rows[0, 0]]}', " if start.frame_count > 1 else ""
            failures.append(DivergenceError(error.time, trial + error.reason))
    return states, min(failures, key=lambda failure: failure.time, default=None)


def _as_tracks(start: Tracks, elapsed: Floats, states: Floats) -> Tracks:
    origin = np.tile(np.arange(len(start)), len(elapsed))
    flat = states.reshape(len(origin), -1)
    d = start.dimension
    rows = Observations(
        "The simulation",
        flat[:, :d],
        time=(elapsed[:, None] + start.time).ravel(),
        trial=start.trial[origin],
        id=start.id[origin],
        velocities=flat[:, d:] if flat.shape[1] > d else None,
        kind=None if start.kind is None else start.kind[origin],
        units=start.units,
    )
    tracks = assemble(rows, start.space)
    return replace(tracks, has_trials=start.has_trials, input_row=np.arange(len(tracks)))
