"""`simulate`: a Field and a start to Tracks."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Required, TypedDict, Unpack, overload

import numpy as np
import torch

from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field
from swarmfield.core.processes import ProcessGroup
from swarmfield.core.progress import Monitor
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.cost import foresee
from swarmfield.dynamics.runner import Runner
from swarmfield.dynamics.spool import require_room
from swarmfield.dynamics.starts import default_size, fresh_states, last_states, repeated
from swarmfield.errors import InputError, require_positive, require_whole
from swarmfield.files import PathLike
from swarmfield.geometry import Flat, Periodic, Space, Sphere, Walled, walled
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.io.writing import require_table_path
from swarmfield.models.binding import FieldLike, as_field, bind, placed_in
from swarmfield.models.familiarity import note_group_size

MOST_STEPS = 100_000_000


class _Flags(TypedDict, total=False):
    until: Required[float]
    every: Required[float]
    particles: int | None
    runs: int
    no_noise: bool
    periodic: str | Sequence[float | None] | None
    arena: PathLike | None
    sphere: bool
    lift: int | None
    seed: int
    device: str
    quiet: bool


@overload
def simulate(
    field: FieldLike, initial: Recording | None = None, *, out: None = None, **flags: Unpack[_Flags]
) -> Tracks: ...
@overload
def simulate(
    field: FieldLike, initial: Recording | None = None, *, out: PathLike, **flags: Unpack[_Flags]
) -> int: ...
def simulate(
    field: FieldLike,
    initial: Recording | None = None,
    *,
    until: float,
    every: float,
    out: PathLike | None = None,
    particles: int | None = None,
    runs: int = 1,
    no_noise: bool = False,
    periodic: str | Sequence[float | None] | None = None,
    arena: PathLike | None = None,
    sphere: bool = False,
    lift: int | None = None,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> Tracks | int:
    """Integrate a field, and return the start and every `every` after it.

    Args:
        field: A Field, a known system's name, or a model folder.
        initial: States, or a recording to continue from each trial's last frame. Without it, the
            start is a fresh sample.
        until: How long to run, counted from the start.
        every: The time between outputs. It has no effect on the accuracy.
        out: A table to stream the rows to, in place of holding them. Their count is returned.
        particles: Start from a fresh sample of this size, imitating `initial` if that is given.
        runs: Repeat each start so many times, with fresh noise and fresh samples.
        no_noise: Leave out the field's noise.
        periodic, arena, sphere: The Space for a fresh sample; `initial` brings its own.
        lift: Use the field as the expected transformer with so many context particles.

    Raises:
        DivergenceError: The run blew up. Its `tracks`, or `out`, hold the output before that.
    """
    outputs = _output_count(until, every)
    require_whole("`particles`", particles)
    require_whole("`runs`", runs)
    require_whole("`seed`", seed, least=0)
    where, team = choose_device(device), ProcessGroup.launched()
    field = as_field(field, where, lift, seed)
    rng = np.random.default_rng(seed)
    if sphere or periodic is not None or arena is not None:
        if initial is not None:
            raise InputError(
                "`periodic`, `arena` and `sphere` are for a fresh sample. For `initial`, pass them "
                "to `read`."
            )
        field = placed_in(field, _space(field, periodic, arena, sphere), "A fresh sample")
        if isinstance(field.space, Walled) and field.dimension is None:
            field.dimension = field.space.axes  # on the copy that was placed there
    path = None if out is None else Path(out)
    if path is not None:
        team.led(lambda: require_table_path(path))

    def require_room_for(count: int, width: int) -> None:
        team.led(lambda: require_room(count * runs, outputs, width, path))

    if initial is None:
        require_room_for(particles or default_size(field), field.order * (field.dimension or 2))
        start = fresh_states(field, particles, runs, rng)
    else:
        field, tracks = bind(field, as_tracks(initial))
        start = last_states(field, tracks, where)
        require_room_for(
            particles * start.frame_count if particles else len(start),
            field.order * start.dimension,
        )
        start = repeated(start, particles, runs, rng)
    if not start.has_times:
        start = replace(start, time=start.time + field.earliest)
    if team.size > 1:
        team.require_same((_digest(field, start), until, every, no_noise, seed))
    field.require_within(float(start.time.min()), float(start.time.max()) + until)
    _require_steppable(field, start, until, every)
    note_group_size(field, start.frame_sizes)
    noise = torch.Generator().manual_seed(int(seed)) if field.noise and not no_noise else None
    foresee(field, start, until, noise is not None, where, team)

    # Rounded, so that the third of steps of 0.1 is 0.3.
    elapsed = np.array([float(f"{every * n:.15g}") for n in range(outputs + 1)])
    runner = Runner(field, noise, where, team, Monitor(shown=not quiet))
    return (
        runner.in_memory(start, elapsed) if path is None else runner.to_file(start, elapsed, path)
    )


def _space(
    field: Field,
    periodic: str | Sequence[float | None] | None,
    arena: PathLike | None,
    sphere: bool,
) -> Space:
    if sphere and periodic is not None:
        raise InputError("A sample cannot be on the sphere and in a box. Drop `periodic`.")
    space = Sphere() if sphere else Flat() if periodic is None else Periodic.parse(periodic)
    return space if arena is None else walled(space, arena, space.dimension or field.dimension)


def _digest(field: Field, start: Tracks) -> str:
    digest = hashlib.sha256(f"{field!r} {field.noise} {field.space}".encode())
    weights = (each.cpu().numpy() for each in field.state_dict().values())
    for array in (start.frame_sizes, start.positions.astype(np.float32), *weights):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def _output_count(until: float, every: float) -> int:
    require_positive("`until`", until)
    require_positive("`every`", every)
    count = math.floor(min(until / every, 1e18) + 1e-9)
    if count < 1:
        raise InputError(f"`every` is {every:g}, longer than `until`, {until:g}. Shorten it.")
    return count


def _require_steppable(field: Field, start: Tracks, until: float, every: float) -> None:
    latest = float(np.abs(start.time).max()) + until
    if every < 100 * np.spacing(latest):
        raise InputError(
            f"`every` is {every:g}, too fine for a clock that reads {latest:.12g}. Raise it, or "
            "count the recording's time from its start."
        )
    if field.step is not None and until / field.step > MOST_STEPS:
        raise InputError(
            f"`until` is {until:g}, which is over {MOST_STEPS:,} of the field's steps of "
            f"{field.step:.3g}. Check that it is in the data's time unit."
        )
