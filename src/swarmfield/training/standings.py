"""The table that `compare` returns, from the outcomes of its fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from swarmfield.models import MODELS
from swarmfield.models.record import Settings
from swarmfield.training.grid import KEYS, SIZES

Outcome = dict[str, Any]  # a fit's scores and "validation_mse", or only its "failure"

_SCORES = ("mse", "skill", "social_gain", "transport_skill")
_MEASURES = ("mse", "mse_sd", "skill", "skill_sd", "social_gain", "transport_skill")
_COLUMNS = ("model", *_MEASURES, "seeds", *KEYS, "note")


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
