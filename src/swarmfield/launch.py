"""Where this process stands among those that `torchrun` started. Imports no torch."""

import os


def process_count() -> int:
    # A scheduler may set the size alone, for a job that is not meant to be one group.
    return _number("WORLD_SIZE", 1) if {"RANK", "MASTER_ADDR"} <= os.environ.keys() else 1


def is_first() -> bool:
    return process_count() == 1 or _number("RANK", 0) == 0


def place_on_machine() -> int:
    return _number("LOCAL_RANK", 0) if process_count() > 1 else 0


def _number(name: str, default: int) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else default
