"""`compare`: several models on one split, beside doing nothing."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from swarmfield.core.devices import choose_device
from swarmfield.core.progress import Monitor
from swarmfield.data.tracks import Tracks
from swarmfield.errors import DivergenceError, InputError, require_choice, require_whole
from swarmfield.files import PathLike
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.io.writing import require_table_path, write
from swarmfield.models import MODELS
from swarmfield.models.record import Settings
from swarmfield.notes import counted, once_each
from swarmfield.training.checkpoint import Checkpoint, beside, fingerprint
from swarmfield.training.fitting import train
from swarmfield.training.grid import KEYS, SIZES, Grid, grid_points
from swarmfield.training.preparation import Data, as_snapshots, prepare_data, snapshots_of
from swarmfield.training.scoring import score
from swarmfield.training.settings import checked, require_suited

_MODELS = ("transformer", "linear-attention", "pair-kernel", "paper-transformer")
_SECONDS_A_FIT = 20.0
Outcome = dict[str, Any]  # a fit's scores and "validation_mse", or only its "failure"

_SCORES = ("mse", "skill", "social_gain", "transport_skill")
_MEASURES = ("mse", "mse_sd", "skill", "skill_sd", "social_gain", "transport_skill")
_COLUMNS = ("model", *_MEASURES, "seeds", *KEYS, "note")


def compare(
    tracks: Recording,
    *,
    models: str | Sequence[str] | None = None,
    seeds: int = 3,
    grid: Grid | None = None,
    order: int = 2,
    seconds: float | None = None,
    steps: int | None = None,
    horizon: float | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> pd.DataFrame:
    """Fit each model on one split, and return a row of test scores for each, the best first.

    One more row is the baseline. A model that cannot take the data has a `note` that says why.
    The table's `attrs` hold the horizon and the split.

    Args:
        models: Names, as a list or with commas between them. By default transformer,
            linear-attention, pair-kernel and paper-transformer.
        seeds: How many times to fit each model and setting.
        grid: A TOML file or a mapping of the settings to try, chosen on validation.
        seconds: The bound on all training, shared equally among the fits; by default 20 for each.
        steps: The steps of each final fit, in place of `seconds`.
        out: A table to write. Checkpoints lie beside it, or without it in the user's cache folder.
        resume: Continue a killed comparison.
        seed: Of the split and the first fit; the others count up from it.
    """
    names = _names(_MODELS if models is None else models)
    require_whole("`seeds`", seeds)
    base = checked(Settings(names[0], order, seconds, steps, horizon, "auto", "auto", seed))
    points, where = grid_points(grid, base, names), choose_device(device)
    if out is not None:
        require_table_path(Path(out))
    tracks = as_tracks(tracks)
    data, refusals = _shared_data(tracks, points, base)
    points = {name: each for name, each in points.items() if name not in refusals}
    fits = int(seeds) * sum(map(len, points.values()))
    each_fit = None if steps else base.seconds / fits if base.seconds else _SECONDS_A_FIT

    work = {"data": fingerprint(tracks), **asdict(base), "model": None, "models": ",".join(names)}
    work |= {
        "seeds": int(seeds),
        "grid": _digest([[asdict(s) for s in p] for p in points.values()]),
    }
    checkpoint = _in_cache(work) if out is None else beside(Path(out))
    checkpoint.begin(work, resume)
    monitor = Monitor(shown=not quiet)
    length = f", up to {each_fit:.3g} s each" if each_fit else ""
    monitor.say(f"{counted(fits, 'fit')}{length}; the split is by {data.split}.")

    outcomes: dict[Settings, list[Outcome]] = {}
    with monitor.watching(orderly=False), once_each():
        for name, tried in points.items():
            for index, repeat in np.ndindex(len(tried), seeds):
                settings = replace(tried[index], seconds=each_fit, seed=base.seed + repeat)
                monitor.heading = f"fit {sum(map(len, outcomes.values())) + 1} of {fits}, {name}"
                attempt = partial(_outcome, data, settings, len(tried) > 1, monitor, where)
                found = checkpoint.remember(f"{name}-{index}-{repeat}", attempt)
                outcomes.setdefault(tried[index], []).append(found)
    table = standings(outcomes, refusals, base.order)
    table.attrs.update(horizon=data.horizon, split=data.split)
    if out is not None:
        write(table, out)
    checkpoint.discard()
    return table


def _names(models: str | Sequence[str]) -> list[str]:
    names = [name.strip() for name in models.split(",")] if isinstance(models, str) else models
    for name in names or [""]:
        require_choice("A name in `models`", name, MODELS)
    return list(dict.fromkeys(names))


def _shared_data(
    tracks: Tracks, points: dict[str, list[Settings]], base: Settings
) -> tuple[Data, dict[str, str]]:
    """The split, and for each model that cannot take the data, the reason."""
    refusals = {}
    for name, tried in points.items():
        try:
            for settings in tried:
                require_suited(settings, tracks)
        except InputError as error:
            refusals[name] = str(error)
    if len(refusals) == len(points):
        raise InputError(next(iter(refusals.values())))
    following = [name for name in points if MODELS[name].traits.needs_ids]
    try:
        return prepare_data(tracks, base.order, base.horizon, base.seed), refusals
    except InputError as error:
        refusals = dict.fromkeys(following, str(error)) | refusals
        if len(refusals) == len(points):
            raise
        return as_snapshots(tracks, base.horizon, base.seed), refusals


def _outcome(
    data: Data,
    settings: Settings,
    validate: bool,
    monitor: Monitor,
    device: torch.device,
    checkpoint: Checkpoint,
) -> Outcome:
    own = (
        data if MODELS[settings.model].traits.needs_ids else snapshots_of(data.parts, data.horizon)
    )
    origins = int(np.clip(5e5 / data.test.tracks.frame_sizes.mean() ** 2, 20, 200))
    try:
        fitted = train(own, settings, checkpoint, monitor, device)
        # A fit may take its velocities in its own way, and is still scored on the same rows.
        test = replace(fitted.data.test, settled=data.test.settled)
        held_out = replace(fitted.data.validation.motion, settled=data.validation.motion.settled)
        scores = score(fitted.field, fitted.non_interacting, test, data.horizon, 0, device, origins)
        checks = validate and score(fitted.field, None, held_out, data.horizon, 0, device, origins)
    except (InputError, DivergenceError) as error:
        return {"failure": str(error)}
    return {**scores.to_dict(), "validation_mse": checks.mse if checks else None}


def _in_cache(work: dict[str, object]) -> Checkpoint:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "swarmfield")
    return Checkpoint(cache / f"compare-{_digest(work)}.partial")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def standings(
    outcomes: Mapping[Settings, list[Outcome]], refusals: Mapping[str, str], order: int
) -> pd.DataFrame:
    rows = []
    for name in dict.fromkeys(settings.model for settings in outcomes):
        tried = [settings for settings in outcomes if settings.model == name]
        best = min(tried, key=lambda settings: _rank(outcomes[settings]))
        rows.append(_row(best, outcomes[best]))
    rows.append(_baseline([each for several in outcomes.values() for each in several], order))
    rows += [{"model": name, "seeds": 0, "note": reason} for name, reason in refusals.items()]

    table = pd.DataFrame(rows).reindex(columns=_COLUMNS).fillna({"note": ""})
    table = table.astype(dict.fromkeys([*_MEASURES, "learning_rate", "radius"], float))
    table = table.astype(dict.fromkeys(["seeds", "depth", "width", "heads"], "Int64"))
    table = table.astype(dict.fromkeys(["neighbours", "symmetry", "pooling"], "string"))
    for rival in ("transformer", "paper-transformer"):
        if not (skill := table.skill[table.model == rival]).empty:
            better = table.skill > skill.iloc[0]
            table.loc[better, "note"] = (f"Beats {rival}. " + table.note[better]).str.strip()
            break
    return table.sort_values(["skill", "transport_skill"], ascending=False, ignore_index=True)


def _rank(outcomes: list[Outcome]) -> tuple[int, float]:
    """On validation alone: the fewest failures, then the least error."""
    errors = [each["validation_mse"] for each in outcomes if each.get("validation_mse") is not None]
    return len(outcomes) - len(errors), float(np.mean(errors)) if errors else 0.0


def _row(settings: Settings, outcomes: list[Outcome]) -> dict[str, object]:
    traits = MODELS[settings.model].traits
    failures = [each["failure"] for each in outcomes if "failure" in each]
    scores = pd.DataFrame(outcomes).reindex(columns=_SCORES).astype(float)
    count = f"{len(failures)} of {len(outcomes)} fits failed, and are not in the scores."
    return {
        "model": settings.model,
        **{name: scores[name].mean() for name in _SCORES},
        "mse_sd": scores.mse.std(),
        "skill_sd": scores.skill.std(),
        "seeds": len(outcomes) - len(failures),
        **{name: getattr(settings, name) or getattr(traits, name) or None for name in SIZES},
        "neighbours": None if settings.neighbours == "auto" else str(settings.neighbours),
        "symmetry": None if settings.symmetry == "auto" else settings.symmetry,
        "pooling": settings.pooling if settings.radius else None,
        "radius": settings.radius,
        "note": f"{count} {failures[0]}" if failures else "",
    }


def _baseline(outcomes: list[Outcome], order: int) -> dict[str, object]:
    scores = pd.DataFrame(outcomes).reindex(columns=["baseline_mse", *_SCORES]).astype(float)
    return {
        "model": "constant velocity" if order == 2 else "standing still",
        "mse": scores.baseline_mse.median(),
        **{name: 0.0 for name in ("skill", "transport_skill") if scores[name].notna().any()},
        "note": "The do-nothing baseline.",
    }
