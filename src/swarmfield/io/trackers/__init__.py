"""One module for each tracker. It is named after the format, and holds a `Format` as `FORMAT`.

A new module here is found by itself. This one imports no reader, so that listing them is quick.
"""

from pkgutil import iter_modules

TRACKERS = [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]
