"""`compare`: several models on one split, beside doing nothing."""

import hashlib
import json
import math
import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from swarmfield.core import Monitor, choose_device
from swarmfield.data import Tracks
from swarmfield.errors import DivergenceError, InputError, require_choice, require_whole
from swarmfield.files import PathLike
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.io.writing import require_table_path, write
from swarmfield.models import MODELS, Settings
from swarmfield.notes import counted, once_each
from swarmfield.training.checkpoint import (
    Checkpoint,
    beside,
    fingerprint,
    predates_choices,
    released_settings,
    stored_settings,
    without_new_choices,
)
from swarmfield.training.fitting import train
from swarmfield.training.preparation import Data, as_snapshots, prepare_data, snapshots_of
from swarmfield.training.scoring import score
from swarmfield.training.settings import checked, require_suited

_MODELS = ("transformer", "linear-attention", "pair-kernel", "paper-transformer")
_SECONDS_A_FIT = 20.0
Outcome = dict[str, Any]  # a fit's scores and "validation_mse", or only its "failure"

_SCORES = ("mse", "skill", "social_gain", "transport_skill")
_MEASURES = ("mse", "mse_sd", "skill", "skill_sd", "social_gain", "transport_skill")

Grid = PathLike | Mapping[str, Any]
Points = dict[str, list[Settings]]  # the settings to try, by model

_SIZES = ("depth", "width", "heads", "learning_rate")
_KEYS = (*_SIZES, "neighbours", "symmetry", "pooling", "radius", "memory", "own_term")
_WORDED = ("neighbours", "symmetry", "pooling", "memory", "own_term")  # each may be "auto"
_MOST_POINTS = 10_000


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
    """Fit several models to one recording, and rank them by how well they forecast.

    All the models share one split of the data, and are scored on the part that none was fitted on.

    Args:
        tracks: A recording, in any form that `read` takes.
        models: The names of the models, as a list or with commas between them. By default they are
            transformer, linear-attention, pair-kernel and paper-transformer.
        seeds: How many times to fit each model with each setting.
        grid: The settings to try, as a TOML file or a dictionary. For each model, the setting that
            does best on the validation data is reported.
        order: 2 to learn accelerations, or 1 to learn velocities.
        seconds: How long all the training may take. It is shared equally among the fits, and by
            default each gets 20 seconds.
        steps: The number of training steps of each final fit, in place of `seconds`.
        horizon: How far ahead to forecast. By default it is chosen to suit the recording.
        out: A table to write the result to. Checkpoints are kept beside it, or without it in your
            cache folder.
        resume: Continue a comparison that was stopped.
        seed: The seed of the split and of the first fit. The later fits count up from it.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.
        quiet: Show no progress.

    Returns:
        A table with the scores and settings of each model, the best first, and one more row for the
        baseline. A model that cannot take the data has a `note` that says why. The table's `attrs`
        hold the horizon and the split.

    Examples:
        >>> import swarmfield as sf
        >>> runs = sf.simulate("cucker-smale", until=2, every=0.1, particles=6, runs=10)
        >>> table = sf.compare(runs, models="pair-kernel", seeds=1, steps=1, quiet=True)
        >>> table.model.tolist(), table.skill.round(2).tolist()  # the true law is pairwise
        (['pair-kernel', 'constant velocity'], [1.0, 0.0])
    """
    names = _names(_MODELS if models is None else models)
    require_whole("`seeds`", seeds)
    given = (names[0], order, seconds, steps, horizon, "auto", "auto", seed)
    base = checked(Settings(*given, pooling="auto", memory="auto"))
    points, where = _grid_points(grid, base, names), choose_device(device)
    if out is not None:
        require_table_path(Path(out))
    tracks = as_tracks(tracks)
    data, refusals = _shared_data(tracks, points, base)
    points = {name: each for name, each in points.items() if name not in refusals}
    fits = int(seeds) * sum(map(len, points.values()))
    each_fit = None if steps else base.seconds / fits if base.seconds else _SECONDS_A_FIT

    shared = {"data": fingerprint(tracks), "models": ",".join(names), "seeds": int(seeds)}
    work = shared | _settings_entries(base, points, stored_settings)
    released = shared | _settings_entries(base, points, released_settings)
    if resume and (earlier := _checkpoint(released, out).work()) and predates_choices(earlier):
        work = released
        points = {name: list(map(without_new_choices, each)) for name, each in points.items()}
    checkpoint = _checkpoint(work, out)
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


def _shared_data(tracks: Tracks, points: Points, base: Settings) -> tuple[Data, dict[str, str]]:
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
    needs_ids = MODELS[settings.model].traits.needs_ids
    own = data if needs_ids else snapshots_of(data.parts, data.horizon)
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


def _settings_entries(
    base: Settings, points: Points, stored: Callable[[Settings], dict[str, Any]]
) -> dict[str, Any]:
    grid = [[stored(each) for each in tried] for tried in points.values()]
    return {**stored(base), "model": None, "grid": _digest(grid)}


def _checkpoint(work: dict[str, Any], out: PathLike | None) -> Checkpoint:
    if out is not None:
        return beside(Path(out))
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

    table = pd.DataFrame(rows, columns=["model", *_MEASURES, "seeds", *_KEYS, "note"])
    table = table.fillna({"note": ""})
    table = table.astype(dict.fromkeys([*_MEASURES, "learning_rate", "radius"], float))
    table = table.astype(dict.fromkeys(["seeds", "depth", "width", "heads"], "Int64"))
    table = table.astype(dict.fromkeys(_WORDED, "string"))
    for reference in ("transformer", "paper-transformer"):
        if not (skill := table.skill[table.model == reference]).empty:
            better = table.skill > skill.iloc[0]
            table.loc[better, "note"] = (f"Beats {reference}. " + table.note[better]).str.strip()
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
        **{name: getattr(settings, name) or getattr(traits, name) or None for name in _SIZES},
        **{name: str(v) for name in _WORDED if (v := getattr(settings, name)) != "auto"},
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


def _grid_points(grid: Grid | None, base: Settings, models: list[str]) -> Points:
    """A size at the top level applies to each model that has it; a model's table, to it alone."""
    source = "The grid" if grid is None or isinstance(grid, Mapping) else str(grid)
    entries = _entries(grid)
    tables = {name: table for name, table in entries.items() if isinstance(table, Mapping)}
    try:
        shared = _lists({key: entries[key] for key in entries if key not in tables}, _SIZES)
        for name in tables:
            require_choice("A table's name", name, MODELS)
        points = {}
        for model in models:
            lists = {key: v for key, v in shared.items() if getattr(MODELS[model].traits, key)}
            lists |= _lists(tables.get(model, {}), _KEYS)
            if math.prod(map(len, lists.values())) > _MOST_POINTS:
                raise InputError(f"It has over {_MOST_POINTS:,} points for one model. List fewer.")
            choices = (dict(zip(lists, each, strict=True)) for each in product(*lists.values()))
            settings = (checked(replace(base, model=model, **each)) for each in choices)
            points[model] = list(dict.fromkeys(settings))
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return points


def _entries(grid: Grid | None) -> Mapping[str, Any]:
    if grid is None or isinstance(grid, Mapping):
        return grid or {}
    try:
        return tomllib.loads(Path(grid).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{grid} cannot be read: {error.strerror}. Check the path.") from None
    except ValueError as why:
        raise InputError(f"{grid} is not TOML ({why}). Write lines like depth = [3, 4].") from None


def _lists(entries: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, list[Any]]:
    lists = {}
    for name, values in entries.items():
        key = str(name).replace("-", "_")
        require_choice("A key", key, keys)
        lists[key] = list(values) if isinstance(values, list | tuple) else [values]
        if not lists[key] or any(type(value) is bool for value in lists[key]):
            raise InputError(f"{name} is {values!r}. List the values to try, as in [3, 4].")
    return lists
