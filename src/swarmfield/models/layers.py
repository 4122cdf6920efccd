"""Small networks on tensors whose first axis holds the channels."""

import torch
from torch import Tensor, nn


class Dense(nn.Module):
    """An affine map. The bias is the weight's last column, so the optimiser sees one matrix."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        start = torch.randn(outputs, inputs + 1, dtype=torch.float32) * gain / (inputs + 1) ** 0.5
        self.weight = nn.Parameter(start)
        self.starts_at_zero = gain == 0

    def forward(self, inputs: Tensor) -> Tensor:
        flat = torch.addmm(self.weight[:, -1:], self.weight[:, :-1], inputs.flatten(1))
        return flat.view(-1, *inputs.shape[1:])


def hidden_layers(inputs: int, width: int, depth: int = 2) -> nn.Sequential:
    """Smooth, so that adaptive steps and derivatives of the field behave."""
    sizes = [inputs] + [width] * (depth - 1)
    return nn.Sequential(*(part for size in sizes for part in (Dense(size, width), nn.SiLU())))


class Perceptron(nn.Sequential):
    """Its output starts at zero, so an untrained term adds nothing."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(*hidden_layers(inputs, width), Dense(width, outputs, gain=0.0))


def channels_first(vectors: Tensor, centre: tuple[float, ...], scale: float) -> Tensor:
    """(..., d) in the user's units to (d, ...) of order one, centred before it loses precision."""
    offset = torch.tensor(centre or 0.0, dtype=torch.float64, device=vectors.device)
    return ((vectors - offset) / scale).movedim(-1, 0).float().contiguous()


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0, keepdim=True)


def no_longer_than(vectors: Tensor, length: float) -> Tensor:
    """For vectors on the last axis."""
    return vectors * (vectors / length).square().sum(-1, keepdim=True).clamp_min(1).rsqrt()


def compressed(values: Tensor) -> Tensor:
    """Linear over the range of the data and slow beyond it, where a network has learned nothing."""
    return values * (1 + values.square() / 8).rsqrt().sqrt()
