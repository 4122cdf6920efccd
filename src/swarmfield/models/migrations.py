"""Descriptions of older formats, brought up to the present one. Weights need no change."""

from typing import Any

Description = dict[str, Any]


def upgraded(description: Description) -> Description:
    for migrate in (_from_format_1, _from_format_2)[description["format_version"] - 1 :]:
        description = migrate(description)
    return description


def _from_format_1(old: Description) -> Description:
    """It had one model, of depth 2."""
    config: Description = {"depth": 2, "heads": 0, "particles": None, "times": [], "trials": []}
    config |= {"gradient": False, "polynomial": False}
    old = {"steering": None, **old}
    added: dict[str, Description] = {
        "field": config,
        "twin": config,
        "scores": {"transport_skill": None},
        "settings": dict.fromkeys(["depth", "width", "heads", "learning_rate"]),
    }
    return _with(old, added)


def _from_format_2(old: Description) -> Description:
    """It had means over the group, one law for all kinds, and even noise."""
    pooling: Description = {"pooling": "mean", "radius": None}
    config = pooling | {"crowd": 1.0, "kinds": [], "noise_shape": []}
    old = {"distillation": None, **old}
    return _with(old, {"field": config, "twin": config, "settings": pooling})


def _with(old: Description, added: dict[str, Description]) -> Description:
    return old | {key: old[key] | new for key, new in added.items() if type(old.get(key)) is dict}
