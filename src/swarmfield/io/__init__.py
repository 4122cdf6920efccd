"""Reading recordings from files and objects, and writing tables. Imports no torch.

`trackers` has a file for each tracker's format. `tables` and `arrays` read the general formats,
on which the trackers' own are built.
"""

from importlib import import_module
from pkgutil import iter_modules

from swarmfield.io import decoding, trackers
from swarmfield.io.arrays import matlab, stores, variables
from swarmfield.io.formats import Format
from swarmfield.io.tables import parquet, text, wide

_UNSORTED: dict[str, Format] = {
    "matlab": Format(10, matlab.recognises, matlab.read, variables=True),
    "parquet": Format(70, parquet.recognises, parquet.read, columns=True),
    "numpy": Format(80, lambda file: stores.store(file).kind, variables.read, variables=True),
    "wide": Format(130, wide.find_header, wide.read),
    "xlsx": Format(140, lambda file: file.from_workbook, text.read, columns=True),
    "csv": Format(150, decoding.is_text, text.read, columns=True),
}
for _module in iter_modules(trackers.__path__):
    _name = _module.name.replace("_", "-")
    _UNSORTED[_name] = import_module(f"{trackers.__name__}.{_module.name}").FORMAT
FORMATS = dict(sorted(_UNSORTED.items(), key=lambda item: item[1].priority))
