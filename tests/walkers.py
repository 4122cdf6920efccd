"""A stream of people whose flow, density and travel time are known."""

import numpy as np
import pandas as pd

PLACES = {"line": "7.03,-1,7.03,1", "start_line": "1.03,-1,1.03,1", "area": "box:3.03,-1,5.53,1"}


def stream(headway=0.5, speed=1.25, fps=8):
    """21 people walk from x = 0 to 10, in five lanes. One sets off every `headway` seconds."""
    time, person = (each.ravel() for each in np.meshgrid(np.arange(40 * fps) / fps, range(21)))
    x, y = speed * (time - headway * person), 0.3 * (person % 5 - 2)
    table = pd.DataFrame({"time": time, "id": person, "x": x, "y": y})
    return table[table.x.between(0, 10)].reset_index(drop=True)
