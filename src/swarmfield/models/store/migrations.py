"""Descriptions of older formats, brought up to the present one. Weights need no change."""

from typing import Any

Json = dict[str, Any]


def upgraded(stored: Json) -> Json:
    for migrate in (_from_format_1, _from_format_2, _from_format_3)[stored["format_version"] - 1 :]:
        stored = migrate(stored)
    return stored


def _from_format_1(old: Json) -> Json:
    """It had one model, of depth 2."""
    config: Json = {"depth": 2, "heads": 0, "particles": None, "times": [], "trials": []}
    config |= {"gradient": False, "polynomial": False}
    settings = dict.fromkeys(["depth", "width", "heads", "learning_rate"])
    old = {"steering": None, **old}
    scores = {"transport_skill": None}
    return _with(old, field=config, twin=config, scores=scores, settings=settings)


def _from_format_2(old: Json) -> Json:
    """It had means over the group, one law for all kinds, and even noise."""
    pooling: Json = {"pooling": "mean", "radius": None}
    config = pooling | {"crowd": 1.0, "kinds": [], "noise_shape": []}
    return _with({"distillation": None, **old}, field=config, twin=config, settings=pooling)


def _from_format_3(old: Json) -> Json:
    """It had no known systems, and held the arguments of `steer` as if they were those of a fit."""
    config: Json = {"tolerance": 0.0, "autonomous": True, "concurrent": True, "switch_times": []}
    config |= {"span": ["-Infinity", "Infinity"]}
    old = _with({"system": None, "parameters": None, **old}, field=config, twin=config)
    if old.get("steering") is None:
        return old
    settings = old["settings"] | {"pieces": old["settings"]["depth"]}
    return _with(old, steering={"settings": settings}) | {"settings": None}


def _with(old: Json, **added: Json) -> Json:
    return old | {key: old[key] | new for key, new in added.items() if type(old.get(key)) is dict}
