"""Learn how a group moves from its trajectories, score the result, and simulate it at any size.

The public names are listed in `__init__.pyi`. They load on first use, so that reading and
inspecting recordings never imports torch.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
