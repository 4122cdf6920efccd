"""The ways a command can fail, and the checks on arguments that raise the first.

A message names a keyword in backticks, as `until` or `model='mlp'`. The command line respells those
as its flags.
"""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


class DivergenceError(RuntimeError):
    """A run stopped at `time`. From `simulate`, `tracks` holds the output up to then."""

    def __init__(self, time: float, reason: str, tracks: Any = None) -> None:
        super().__init__(time, reason, tracks)
        self.time = time
        self.reason = reason
        self.tracks = tracks

    def __str__(self) -> str:
        return f"The run diverged at t = {self.time:.12g}: {self.reason}."


class StepLimitError(DivergenceError, InputError):
    """A run that nothing is wrong with, except that it would never end."""

    def __str__(self) -> str:
        return f"The run is too long: {self.reason}. Lower `until`, or check its unit."


class WorkerError(RuntimeError):
    """Another process of a job under `torchrun` has gone."""


def require_positive(name: str, value: float | None) -> None:
    """Refuse anything but None or a finite number above zero."""
    if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
        raise InputError(f"{name} is {value!r}. Give a finite number above 0.")


def require_whole(name: str, value: float | None, least: int = 1, most: int | None = None) -> None:
    """Refuse anything but None or a whole number from `least` to `most`."""
    if value is not None and not (isinstance(value, Integral) and least <= int(value) < 2**63):
        raise InputError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    if value is not None and most is not None and value > most:
        raise InputError(f"{name} is {value:,}. Give at most {most:,}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} is {value!r}. Choose from: {', '.join(map(str, choices))}.")
