"""Where to compute."""

import torch

from swarmfield.errors import InputError, require_choice


def choose_device(name: str) -> torch.device:
    require_choice("--device", name, ("auto", "cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device is cuda, but PyTorch finds no GPU. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
