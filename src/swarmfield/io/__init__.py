"""Reading recordings from files and objects, and writing tables. Imports no torch.

`trackers` has a file for each tracker's format. `tables` and `arrays` read the general formats,
on which the trackers' own are built.
"""

from importlib import import_module
from pkgutil import iter_modules

from swarmfield.io import trackers
from swarmfield.io.arrays import matlab, stores
from swarmfield.io.formats import Format
from swarmfield.io.tables import parquet, text, wide

_UNSORTED: dict[str, Format] = {
    "matlab": Format(10, matlab.recognises, matlab.read),
    "parquet": Format(70, parquet.recognises, parquet.read, columns=True),
    "numpy": Format(80, lambda file: stores.store(file).kind, stores.read),
    "wide": Format(130, wide.find_header, wide.read),
    "xlsx": Format(140, lambda file: file.from_workbook, text.read, columns=True),
    "csv": Format(150, text.is_text, text.read, columns=True),
}
for _module in iter_modules(trackers.__path__):
    _UNSORTED[_module.name] = import_module(f"{trackers.__name__}.{_module.name}").FORMAT
FORMATS = dict(sorted(_UNSORTED.items(), key=lambda item: item[1].priority))
