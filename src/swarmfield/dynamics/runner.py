"""Integrate every trial of a start, and hand over the rows."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from swarmfield.arrays import Floats, Ints
from swarmfield.core import Cloud, Field, Monitor, ProcessGroup
from swarmfield.core.outliers import OutOfDistribution
from swarmfield.core.windows import cut_window, frame_batches, law_of
from swarmfield.data import Motion, Tracks
from swarmfield.data.inputs import without_marks
from swarmfield.dynamics.scenario import ROW, Scenario, with_rows
from swarmfield.dynamics.sharding import Shard
from swarmfield.dynamics.spool import MOST_ROWS, Spool, storage
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.errors import DivergenceError, StepLimitError
from swarmfield.io.writing import write_blocks

_ADVICE = "A shorter run would stay nearer."


@dataclass(frozen=True)
class Runner:
    field: Field
    noise: torch.Generator | None
    device: torch.device
    group: ProcessGroup
    monitor: Monitor
    scenario: Scenario | None

    def in_memory(self, start: Tracks, elapsed: Floats) -> Tracks:
        with io.BytesIO() as file, self.monitor.watching(orderly=False):
            spool = Spool(start, elapsed, self.field.order, self._inputs, file, MOST_ROWS)
            failure = self._run(start, elapsed, spool)
            tracks = spool.whole()
        if failure is not None:
            raise DivergenceError(failure.time, failure.reason, without_marks(tracks))
        OutOfDistribution(self.field).add(tracks).note(tracks.source, _ADVICE)
        return without_marks(tracks)

    def to_file(self, start: Tracks, elapsed: Floats, out: Path, as_read: bool) -> int:
        outliers = OutOfDistribution(self.field)

        def blocks(spool: Spool) -> Iterator[Tracks]:
            done = 0
            for block in spool.blocks():
                self.monitor.update("writing", done / spool.lines)
                outliers.add(block)
                done += len(block)
                yield block

        if not self.group.is_rank_0:
            # Rank 0 reports any failure: an exit here would end it while it writes.
            self._run(start, elapsed, None)
            return len(start) * len(elapsed)
        with storage(out) as file, self.monitor.watching(orderly=False):
            spool = Spool(start, elapsed, self.field.order, self._inputs, file)
            failure = self._run(start, elapsed, spool)
            write_blocks(blocks(spool), out, as_read)
        if failure is not None:
            failure.add_note(f"The finite part is in {out}.")
            raise failure
        outliers.note("The simulation", _ADVICE)
        return spool.lines

    @property
    def _inputs(self) -> list[str]:
        """The columns that change in the run."""
        return list(self.scenario.inputs) if self.scenario else []

    @torch.no_grad()
    def _run(self, start: Tracks, elapsed: Floats, spool: Spool | None) -> DivergenceError | None:
        """Returns the first failure."""
        motion = Motion.as_given(start, self.field.order)
        waiting, failures, done = list(frame_batches(self.field, start)), [], 0.0
        scenario, first = self.scenario, np.arange(len(start))
        first = first[scenario.at_start(first)] if scenario else first
        if spool:
            values = [motion.states, *(start.columns[name] for name in self._inputs)]
            spool.put(0, first, np.column_stack(values)[first])
        while waiting:
            frames, lines = waiting.pop(), spool.lines if spool else 0
            rows = start.frame_rows(frames)
            real, shard = rows[rows >= 0], Shard(self.group, rows.shape[1])
            cloud = shard.own(cut_window(motion, rows, self.device).cloud)
            began, share = float(start.frame_times[frames[0]]), len(real) / len(start)
            watch = self._watch(began, done, share / elapsed[-1])
            law, outputs = law_of(self.field, start, rows), elapsed[1:].tolist()
            try:
                cloud = with_rows(cloud, rows) if scenario else cloud
                solver = solver_for(law, self.noise, stepwise=bool(scenario))
                run = advance(law, cloud, began, outputs, solver, shard, watch, scenario)
                for index, state in enumerate(run, start=1):
                    found = self._lines(state.cloud, shard, rows)
                    if spool:
                        spool.put(index, *found)
            except StepLimitError:
                raise
            except DivergenceError as error:
                if len(frames) > 1:  # find the trial at fault, and let the others finish
                    if spool:
                        spool.rewind(lines)
                    waiting += np.array_split(frames, 2)
                    continue
                trial = f"in trial '{start.trial[real[0]]}', " if start.frame_count > 1 else ""
                failures.append(DivergenceError(error.time, trial + error.reason))
            done += share
        return min(failures, key=lambda failure: failure.time, default=None)

    def _lines(self, cloud: Cloud, shard: Shard, rows: Ints) -> tuple[Ints, Floats]:
        """The rows of those who are there, and their states and inputs."""
        values = torch.cat([cloud.states, *(cloud.columns[n][..., None] for n in self._inputs)], -1)
        if self.scenario:
            rows = cloud.columns[ROW].where(cloud.present, -1).cpu().numpy()
        return rows[rows >= 0], shard.whole(values).cpu().numpy()[rows >= 0]

    def _watch(self, began: float, done: float, rate: float) -> Callable[[float], None]:
        return lambda t: self.monitor.update("simulating", done + rate * (t - began))
