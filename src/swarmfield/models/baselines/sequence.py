"""What the networks of Biswal, Elamvazhuthi and Sonthalia's Table 1 share.

Each maps a sequence of states, as tokens (batch, particles, channels), to the derivative of the
whole state. So at order 2 it is trained to give the velocity too; as a Field it gives only the
acceleration. It has no symmetry built in, and no own term apart from the rest.
"""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from swarmfield.core import Cloud, Response, normalised
from swarmfield.errors import InputError
from swarmfield.models.config import ModelConfig
from swarmfield.models.features import state_feature_count, state_features
from swarmfield.models.learned_field import LearnedField

Probe = Callable[[Tensor], Tensor]  # from probes' tokens to their outputs

_WEIGHTS_PER_PAIR = 3000  # a token through this many costs about as much as one pair


class SequenceField(LearnedField):
    usual_tolerance = 1e-5  # the kinks of ReLU make finer adaptive steps slow

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.inputs = state_feature_count(config)
        self.state_inputs = state_feature_count(config, with_kinds=False)
        self.outputs = config.order * config.dimension

    @abstractmethod
    def transform(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Probe]:
        """The outputs of the cloud's own tokens, and what gives those of probes."""

    def tokens(self, cloud: Cloud) -> Tensor:
        return state_features(self.config, cloud).movedim(0, -1).contiguous()

    def whole_output(self, cloud: Cloud) -> Tensor:
        """Every component for every member, in the units of `target`."""
        return self.transform(self.tokens(cloud), normalised(cloud.weights).float())[0]

    def target(self, cloud: Cloud, labels: Tensor) -> Tensor:
        """What `whole_output` should be where the highest derivative is `labels`."""
        velocity = self.tokens(cloud)[..., len(self.config.scales.centre) : self.state_inputs]
        return torch.cat([velocity, (labels / self.config.scales.output).float()], dim=-1)

    def whole_response(self, cloud: Cloud) -> Response:
        """Like `prepare`, for every component in the units of `target`."""
        own, probe = self.transform(self.tokens(cloud), normalised(cloud.weights).float())

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            if members is None:
                return probe(self.tokens(queries))
            return own.take_along_dim(members[..., None], dim=1)

        return respond

    def interaction(self, cloud: Cloud) -> Response:
        respond, d = self.whole_response(cloud), self.config.dimension
        return lambda queries, members: respond(queries, members)[..., -d:].movedim(-1, 0)

    def keys_per_query(self, size: int) -> int:
        weights = sum(weight.numel() for weight in self.parameters())
        return 4 + weights // (_WEIGHTS_PER_PAIR * (self.config.particles or 1))


class OneCountField(SequenceField):
    """A map of the concatenated state of one number of particles. It depends on their order."""

    @abstractmethod
    def transform_flat(self, flat: Tensor) -> Tensor:
        """(batch, particles x inputs) to (batch, particles x outputs)."""

    @property
    def count(self) -> int:
        return self.config.particles or 0

    def transform(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Probe]:
        present = weights > 0
        sizes = present.sum(1)
        if bool((sizes != self.count).any()):
            raise self._refusal(f"a cloud of {int(sizes[sizes != self.count][0]):,}")
        if bool(((weights[present] * self.count - 1).abs() > 1e-5).any()):
            raise self._refusal("unequal weights")
        outputs = tokens.new_zeros(*tokens.shape[:2], self.outputs)
        flat = self.transform_flat(tokens[present].view(len(tokens), -1))
        outputs[present] = flat.view(-1, self.outputs).float()
        return outputs, self._refuse_probes

    def _refuse_probes(self, tokens: Tensor) -> Tensor:
        raise self._refusal("probes or a `context`")

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"The model {self.config.model} is tied to the {self.count:,} particles that it was "
            f"fitted on, and cannot take {what}. Give that many, use it with `lift` "
            f"{self.count - 1}, or fit a model of any count, such as transformer."
        )


def feed_forward(inputs: int, width: int, depth: int, outputs: int) -> nn.Sequential:
    """`depth` hidden layers with ReLU, then a linear output."""
    sizes = [inputs] + [width] * (depth - 1)
    hidden = (part for size in sizes for part in (linear(size, width), nn.ReLU()))
    return nn.Sequential(*hidden, linear(width, outputs))


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias, dtype=torch.float32)
