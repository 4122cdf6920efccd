"""Model: a fitted Field, with what makes it usable alone."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field, Response
from swarmfield.core.scores import Scores
from swarmfield.files import PathLike
from swarmfield.models import MODELS, folder
from swarmfield.models.controlled import ControlledField
from swarmfield.models.record import Parts
from swarmfield.models.sequence import SequenceField
from swarmfield.notes import aligned


class Model(Field):
    """What `fit`, `distil`, `steer` and `load` return. It is a Field in the user's units."""

    concurrent = True

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.field, self.twin = parts.field, parts.twin
        self.parts, self.record = parts, parts.record
        field = parts.field
        self.order, self.dimension, self.space = field.order, field.dimension, field.space
        self.switch_times, self.autonomous = field.switch_times, field.autonomous
        self.neighbours, self.step, self.tolerance = field.neighbours, field.step, field.tolerance
        self.span, self.trials = field.span, field.trials
        self.radius, self.pooling, self.kinds = field.radius, field.pooling, field.kinds
        self.noise = parts.record.noise
        self.requires_grad_(False)

    @property
    def scores(self) -> Scores:
        """On the test part, which is neither trained nor validated on."""
        return self.record.scores

    @property
    def controls(self) -> dict[str, Floats] | None:
        """The arrays of `controls.npz`, if `steer` made this model."""
        return self.field.arrays() if isinstance(self.field, ControlledField) else None

    def for_trial(self, label: str) -> Field:
        return self.field.for_trial(label) if len(self.trials) > 1 else self

    def prepare(self, t: float, cloud: Cloud) -> Response:
        return self.field.prepare(t, cloud)

    def keys_per_query(self, size: int) -> int:
        return self.field.keys_per_query(size)

    def summed_by(self, total: Callable[[Tensor], Tensor]) -> Field | None:
        # A model that was put on the sphere has a Space that its field knows nothing of.
        return self.field.summed_by(total) if self.space == self.field.space else None

    def shaped_noise(self, cloud: Cloud, kicks: Tensor) -> Tensor:
        return self.field.shaped_noise(cloud, kicks)

    def without_neighbours(self) -> "Model":
        """The twin that `social_gain` compares with, as a Model of its own with no scores."""
        record = replace(self.record, scores=Scores(noise=self.noise))
        return Model(replace(self.parts, field=self.twin or self.field, twin=None, record=record))

    def save(self, out: PathLike) -> None:
        """Write the model folder. It replaces an earlier model there, and nothing else."""
        folder.write(Path(out), self.parts)

    def summary(self) -> dict[str, object]:
        """What was chosen and how it scored: the object that `fit` or `steer` prints as JSON."""
        if self.record.steering is not None:
            return {**self.record.steering.to_dict(), "interrupted": self.record.interrupted}
        distilled = self.record.distillation
        return {
            **self._choices(),
            **({} if distilled is None else asdict(distilled)),
            "formula": self.field.formula(),
            "interrupted": self.record.interrupted,
            **self.scores.to_dict(),
        }

    def _choices(self) -> dict[str, object]:
        config, estimator = self.field.config, self.record.estimator
        social = config.model is not None
        undivided = isinstance(self.field, SequenceField)
        return {
            "model": config.model or "own term alone",
            "order": self.order,
            "symmetry": config.symmetry if social else None,
            "neighbours": (self.neighbours or "all") if social else None,
            "radius": self.radius if social else None,
            "pooling": self.pooling if social else None,
            "kinds": list(self.kinds) or None,
            "pairwise": config.pairwise if social else None,
            "gradient_flow": config.gradient or None,
            "own_term": None if undivided else config.own_term,
            "data": ("smooth" if estimator.smooth else "noisy") if self._followed else "snapshots",
            "velocities": str(estimator) if self.order == 2 else None,
            "noise_varies": bool(config.noise_shape) if self.noise else None,
            "split": self.record.split,
        }

    @property
    def _followed(self) -> bool:
        return MODELS[self.record.settings.model].traits.needs_ids

    def choices(self) -> dict[str, object]:
        """What the fit settled on, in words."""
        if self.record.steering is not None:
            return {}
        chosen = self._choices().items()
        return {name.replace("_", " "): _shown(v) for name, v in chosen if v is not None}

    def __str__(self) -> str:
        if self.record.steering is not None:
            return str(self.record.steering)
        choices = self.choices()
        terms = [f"  {size:+.5g} {name}" for name, size in (self.field.formula() or {}).items()]
        return "\n".join(
            [
                aligned(choices),
                str(self.record.distillation or self.scores),
                *(terms and ["formula", *terms]),
            ]
        )

    def __repr__(self) -> str:
        name = self.field.config.model or "own term alone"
        return f"<Model: {name}, order {self.order}, {self.dimension}-D>"


def _shown(value: object) -> object:
    if isinstance(value, list):
        return ", ".join(value)
    return ("no", "yes")[value] if isinstance(value, bool) else value


def load(path: PathLike) -> Model:
    """Open a model folder written by this release or an earlier one."""
    return Model(folder.read(Path(path)))
