"""`individuals`: who is of which kind, who is followed, and who follows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.special import stdtrit

from swarmfield.arrays import Floats, Ints
from swarmfield.core import Field, FieldLike, Monitor, as_field, bind, choose_device, describe
from swarmfield.core.cloud import with_columns
from swarmfield.core.windows import cut_window, similar_sizes
from swarmfield.data import Tracks
from swarmfield.data.individuals import individuals_in, with_individuals
from swarmfield.data.inputs import driven_rows
from swarmfield.data.kinds import kinds_in
from swarmfield.data.tracks import INDIVIDUAL
from swarmfield.errors import InputError, require_whole
from swarmfield.files import PathLike
from swarmfield.io.reading import Recording
from swarmfield.io.writing import require_table_path, write
from swarmfield.models import Model, model_in
from swarmfield.notes import counted, note
from swarmfield.training.differences.kind_law import KindLaw, Sample
from swarmfield.training.differences.kinds import fitted_with_gains, with_found_kinds
from swarmfield.training.differences.pairs import MOST_PAIRS, RecordedPairs
from swarmfield.training.examples import examples_for

TRAITS = ("influence", "susceptibility")
_DRAWS, _DRAWN_PAIRS = (10, 30), 20_000_000  # the fewest and the most; the work of them all
_NAMED = 5  # leaders, in a summary
_LEADING = 1.25  # the least influence of a leader


def individuals(
    model: FieldLike,
    tracks: Recording,
    *,
    out: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> pd.DataFrame:
    """Measure how each individual in a recording differs from the others.

    Args:
        model: A Model that was fitted with `individuals=True`, or its folder.
        tracks: The recording of the fit or another like it, in any form that `read` takes.
        out: A .csv or .parquet file to write the table to.
        seed: For the draws behind the intervals.
        device: "auto", "cpu" or "cuda".
        quiet: Show no progress.

    Returns:
        A table with a row for each `trial` and `id`. The `kind` is the recording's own if it has
        several, and is otherwise found and numbered from 1. `influence` is how strongly the others
        respond to the individual, and `susceptibility` how strongly it responds to them. Both are
        1 for the median individual, and have 95% intervals as `influence_low` and so on. `leader`
        marks a clearly greater influence, and `follows` is the id that moves it most.

    Examples:
        >>> import swarmfield as sf
        >>> runs = sf.simulate("cucker-smale", until=3, every=0.05, particles=6, runs=2)
        >>> model = sf.fit(runs, individuals=True, steps=30, symmetry="galilean", quiet=True)
        >>> table = sf.individuals(model, runs, quiet=True)
        >>> len(table), table.kind.nunique()
        (12, 1)
    """
    require_whole("`seed`", seed, least=0)
    if out is not None:
        require_table_path(Path(out))
        if isinstance(tracks, str | Path) and Path(tracks).resolve() == Path(out).resolve():
            raise InputError(
                f"{out} is also the recording, and would be lost. Choose another `out`."
            )
    where = choose_device(device)
    field = as_field(model, where)
    if not (isinstance(field, Model) and describe(field).individuals):
        raise InputError(
            "The model has one law for everybody, in which their differences are blurred. Fit "
            "one with `individuals=True`."
        )
    monitor = Monitor(shown=not quiet)
    with monitor.watching(orderly=False):
        table = table_of_individuals(*bind(field, tracks, recognising=False), seed, where, monitor)
    if out is not None:
        write(table, out)
    return table


def table_of_individuals(
    field: Field, tracks: Tracks, seed: int, device: torch.device, monitor: Monitor
) -> pd.DataFrame:
    """For tracks that are bound to the model."""
    if not (known := individuals_in(tracks)):
        raise InputError(f"{tracks.source} has no ids. Add an id column, or name it in `columns`.")
    tracks = with_individuals(tracks, known)
    numbers, firsts = np.unique(tracks.columns[INDIVIDUAL], return_index=True)
    firsts, given = firsts[numbers >= 0], tracks.kind_codes if kinds_in(tracks) else None
    kinds = np.zeros(len(known) + 1, dtype=np.int64)
    if given is not None:
        kinds[:-1] = np.unique(given[firsts], return_inverse=True)[1]

    monitor.update("individuals", 0.0)
    sample = _sample(field, tracks, kinds, device)
    monitor.update("individuals", 0.2)
    law = with_found_kinds(sample) if given is None else fitted_with_gains(sample, kinds)
    seen = sample.seen[:-1]
    if lost := int((~seen & ~driven_rows(tracks)[firsts]).sum()):
        note(
            f"{tracks.source}: {counted(lost, 'individual')} had too short a track to be measured, "
            "or no neighbour."
        )

    rng, draws = np.random.default_rng(seed), []
    for done in range(count := int(np.clip(_DRAWN_PAIRS // len(sample.sender), *_DRAWS))):
        monitor.update("individuals", 0.6 + 0.4 * done / count)
        draws.append(law.stepped(rng).traits())
    signed = law.traits()
    spread = np.sqrt(np.square(draws - signed).mean(axis=0))[:-1]
    spread *= law.misfits()[:-1, None]
    traits = np.where(seen[:, None], np.abs(signed[:-1]), np.nan)

    table = tracks.select(firsts, keep_clock=True).to_pandas()
    table = table.iloc[np.argsort(np.argsort(firsts))].reset_index(drop=True)
    table = table.reindex(columns=["trial", "id", "kind"])
    table["trial"] = table.trial if tracks.has_trials else 0
    if given is None:
        table["kind"] = pd.Series(law.kinds[:-1] + 1, dtype="Int64").where(seen)
    table[list(TRAITS)] = traits
    for name, value, reach in zip(TRAITS, traits.T, stdtrit(count, 0.975) * spread.T, strict=True):
        table[f"{name}_low"], table[f"{name}_high"] = (value - reach).clip(0), value + reach
    # Bonferroni's correction, or among many alike some would lead by chance.
    beyond_chance = 1 + stdtrit(count, 1 - 0.025 / seen.sum()) * spread[:, 0]
    table["leader"] = traits[:, 0] > np.maximum(beyond_chance, _LEADING)
    table["follows"] = table.id.convert_dtypes().array.take(_most_followed(law), allow_fill=True)
    return table


def findings_in(table: pd.DataFrame) -> dict[str, str]:
    """The kinds and the leaders, in words."""
    counts, leaders = table.kind.value_counts().sort_index(), table[table.leader]
    kinds = "; ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count)
    first = leaders.nlargest(_NAMED, "influence")
    names = [
        f"id {name} in trial {trial}" for trial, name in zip(first.trial, first.id, strict=True)
    ]
    more = f", and {len(leaders) - _NAMED:,} more" * (len(leaders) > _NAMED)
    return {
        "individuals": f"{len(table):,}",
        "kinds": f"{(counts > 0).sum()}  ({kinds})" if (counts > 0).sum() > 1 else "1",
        "leaders": ", ".join(names) + more or "none whose influence stands out beyond chance",
    }


def _sample(field: Field, tracks: Tracks, kinds: Ints, device: torch.device) -> Sample:
    """What the model does beyond a pair law of the distance becomes one more regressor."""
    model, law = model_in(field), describe(field)
    assert model is not None
    examples = examples_for(field, tracks, model.record.horizon)
    if not len(examples.frames):
        raise InputError(f"{tracks.source}: no track is long enough to measure. Give more frames.")
    pairs = RecordedPairs.of(examples, law, model.record.estimator.smooth, MOST_PAIRS)
    typical = Sample(pairs, len(kinds) - 1, _if_all_were_typical(field, pairs, device))
    remainder = KindLaw.solved(typical, kinds).residuals
    return replace(typical, labels=examples.labels[pairs.rows], remainder=remainder)


@torch.no_grad()
def _if_all_were_typical(field: Field, pairs: RecordedPairs, device: torch.device) -> Floats:
    motion = pairs.examples.motion
    tracks, values = motion.tracks, np.zeros_like(pairs.examples.labels)
    frames = np.unique(tracks.frame_of_row[pairs.rows])
    for alike in similar_sizes(tracks.frame_sizes[frames]):
        rows = tracks.frame_rows(frames[alike])
        cloud = with_columns(cut_window(motion, rows, device).cloud, {INDIVIDUAL: None})
        values[rows[rows >= 0]] = field(0.0, cloud).cpu().numpy()[rows >= 0]
    return values[pairs.rows]


def _most_followed(law: KindLaw) -> Ints:
    """For each individual, the one with the largest summed squared effect on it, or -1."""
    sample = law.sample
    follower = sample.receiver[sample.pairs.row_of_pair]
    pulls = coo_array((law.pulls(), (follower, sample.sender)), (sample.count + 1,) * 2).tocsr()
    named = pulls[:-1, :-1]
    return np.where(named.sum(axis=1) > 0, named.argmax(axis=1), -1)
