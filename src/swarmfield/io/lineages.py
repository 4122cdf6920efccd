"""Tracks that divide or merge, as one track for each cell."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from swarmfield.arrays import Ints
from swarmfield.data import Observations
from swarmfield.io.tables.cells import as_labels
from swarmfield.notes import counted, note


def following_divisions(rows: Observations, links: Ints) -> Observations:
    """`links` holds pairs of rows, in either order. The mother keeps the track's id.

    Each daughter gets that id and a number, as in 7_1 and 7_2, in the order of their births.
    """
    if rows.id is None or rows.time is None:
        return rows
    followed = rows.seen & ~rows.id.isna()
    links = links[followed[links].all(axis=1)]
    backwards = rows.time[links[:, :1]] > rows.time[links[:, 1:]]
    earlier, later = np.unique(np.where(backwards, links[:, ::-1], links), axis=0).T
    count = len(followed)
    children, parents = (np.bincount(each, minlength=count) for each in (earlier, later))
    plain = (children[earlier] == 1) & (parents[later] == 1)
    if plain.all():
        return rows
    graph = coo_array((np.ones(plain.sum()), (earlier[plain], later[plain])), shape=(count, count))
    branch = connected_components(graph, directed=False)[1]

    dividing = followed & np.isin(rows.id.codes, rows.id.codes[earlier[~plain]])
    spots = pd.DataFrame({"branch": branch, "track": rows.id.codes, "time": rows.time})
    spots["x"] = rows.positions[:, 0]  # so that the file's order has no say between sisters
    births = (
        spots[dividing].sort_values(["time", "x"]).drop_duplicates("branch").set_index("branch")
    )
    number = births.groupby("track").cumcount().reindex(branch, fill_value=0).to_numpy()
    names = pd.Series(rows.id.rename_categories(str)).astype("string")
    names = names.mask(number > 0, names + "_" + pd.Series(number).astype("string"))
    divisions, mergers = (int((each > 1).sum()) for each in (children, parents))
    note(
        f"{rows.source}: tracks are followed through {counted(divisions, 'division')} and "
        f"{counted(mergers, 'merger')}. Each branch has an id of its own, "
        f"such as {names[number > 0].iloc[0]!r}."
    )
    return replace(rows, id=as_labels(names))
