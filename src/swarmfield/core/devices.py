"""Where to compute."""

import torch

from swarmfield.errors import InputError, require_choice
from swarmfield.launch import place_on_machine


def choose_device(name: str) -> torch.device:
    require_choice("`device`", name, ("auto", "cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("`device` is cuda, but PyTorch finds no GPU. Use `device='cpu'`.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", place_on_machine() % torch.cuda.device_count())
