"""ultrack's table: t counts frames, `id` numbers the rows, and each daughter has a `track_id`."""

from dataclasses import replace

from swarmfield.data import Observations
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.notes import note


def recognises(file: File) -> bool:
    return bool(headers.header_with(file, "trackid", "t", "y", "x", "id", "parenttrackid"))


def read(file: File, options: ReadOptions) -> Observations:
    clock = {} if "time" in options.headings else {"frame": "t"}
    rows = text.read(
        file, replace(options, headings={"id": "track_id", **clock, **options.headings})
    )
    if rows.positions.shape[1] == 3 and rows.units.length is None:
        note(f"{file}: ultrack counts z in slices. If they are not a pixel apart, rescale z.")
    units = replace(rows.units, length=rows.units.length or "px")
    return replace(rows, units=units, point="centroid")


FORMAT = Format(priority=109, recognises=recognises, read=read, columns=True, data_frames=True)
