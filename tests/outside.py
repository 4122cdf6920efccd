"""Groups that are not closed, under laws that are known exactly."""

import numpy as np
import pandas as pd
import torch

import swarmfield as sf


def _flee(t, cloud, at):
    """Each sheep is drawn to the mean of the sheep, and pushed by half its distance from a dog."""
    dogs, sheep = (((cloud.kinds == code) & cloud.present).double() for code in (0, 1))
    middle = sheep[:, None] @ cloud.states / sheep.sum(1).clamp_min(1)[:, None, None]
    away = at.states * dogs.sum(1)[:, None, None] - dogs[:, None] @ cloud.states
    # What the law says of a dog is absurd, so that any use of it shows.
    return torch.where(at.kinds[..., None] == 0, 100 * at.states, middle - at.states + away / 2)


FLEEING = sf.CallableField(
    _flee, order=1, kinds=["dog", "sheep"], driven="dog", autonomous=True, step=0.05
)


def herd(trials=2, sheep=5, until=3.0):
    """A dog circles each flock, from a phase of its own."""
    rng, time = np.random.default_rng(0), np.arange(round(10 * until) + 1) / 10
    start = pd.DataFrame(rng.normal(size=(trials * sheep, 2)), columns=["x", "y"])
    start = start.assign(trial=start.index // sheep, id=start.index % sheep, kind="sheep")
    dogs = pd.concat(
        pd.DataFrame(
            {"trial": n, "time": time, "x": np.cos(3 * time + n), "y": np.sin(3 * time + n)}
        )
        for n in range(trials)
    )
    given = dogs.assign(id=sheep, kind="dog")
    return sf.simulate(FLEEING, start, given=given, until=until, every=0.1).to_pandas()


def _walk(t, cloud, at):
    return torch.stack([at.columns["pace"], 0 * at.columns["pace"]], dim=-1)


def walking(factor=1.0, **flags):
    """Along x, at the input `pace` times a factor."""
    flags = {"order": 1, "inputs": "pace", "autonomous": True, "step": 0.25} | flags
    return sf.CallableField(lambda *given: factor * _walk(*given), **flags)


def stream(people=12, gap=1.0, y=1.0):
    """They set off in turn from x = 0.1 at the pace 1, and are seen until they are past x = 9."""
    person, step = np.divmod(np.arange(people * 38), 38)
    across = y + 0.3 * (person % 3 - 1)
    columns = {"time": gap * person + step / 4, "id": person, "x": 0.1 + step / 4, "y": across}
    return pd.DataFrame(columns).assign(pace=1.0)


def two_corridors(folder):
    """A study of a corridor about y = 1 and one about y = 11, whose exits begin at x = 8."""
    rows = []
    for name, people, y in (("low", 12, 1), ("high", 15, 11)):
        stream(people, y=y).to_csv(path := folder / f"{name}.csv", index=False)
        rows.append((path, f"box:0,{y - 1},10,{y + 1}", f"box:8,{y - 1},10,{y + 1}"))
    return sf.read(pd.DataFrame(rows, columns=["path", "arena", "exit"]))
