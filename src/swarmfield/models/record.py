"""What a Model remembers of its fit."""

from dataclasses import dataclass

from swarmfield.arrays import Floats
from swarmfield.core.scores import Scores
from swarmfield.models.learned_field import LearnedField
from swarmfield.tracks.estimator import Estimator
from swarmfield.tracks.table import Units


@dataclass(frozen=True)
class Seen:
    """The range of the training data."""

    lowest: tuple[float, ...]  # of each coordinate of the state
    highest: tuple[float, ...]
    group_sizes: tuple[int, int]
    starting_size: int
    frame_interval: float | None
    kinds: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit`, as given."""

    model: str
    order: int
    seconds: float | None
    steps: int | None
    horizon: float | None
    symmetry: str
    neighbours: int | str
    seed: int
    depth: int | None = None
    width: int | None = None
    heads: int | None = None
    learning_rate: float | None = None


@dataclass(frozen=True)
class Record:
    units: Units
    estimator: Estimator
    horizon: float | None
    noise: float | None
    seen: Seen
    split: str
    scores: Scores
    settings: Settings
    interrupted: bool


@dataclass(frozen=True)
class Parts:
    """All that a model folder holds."""

    field: LearnedField
    twin: LearnedField | None
    record: Record
    starting_states: Floats  # (particles, order x d)
