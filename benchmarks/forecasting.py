"""Forecasts of sheep and of people in the street. Each is given nothing but the past.

The sheep are from Jadhav, Pasqua, Zanon, Roy, Tredan, Bon, Guttal and Theraulaz, "Collective
responses of flocking sheep (Ovis aries) to a herding dog (border collie)". The street scenes are
from Pellegrini, Ess, Schindler and Van Gool, "You'll never walk alone", and from Lerner,
Chrysanthou and Lischinski, "Crowds by example".
"""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

import swarmfield as sf
from benchmarks.recordings import as_array, forecasts, recording
from benchmarks.simulated import Figures, chosen
from benchmarks.truths import differences
from swarmfield.arrays import Floats

SCENES = {
    "eth": ["biwi_eth"],
    "hotel": ["biwi_hotel"],
    "univ": ["students001", "students003"],
    "zara1": ["crowds_zara01"],
    "zara2": ["crowds_zara02"],
    "": ["crowds_zara03", "uni_examples"],  # these are only fitted on
}
SHEEP_PAST = SHEEP_AHEAD = 20  # frames of 0.1 s
STREET_SEEN, STREET_AHEAD = 8, 12  # frames of 0.4 s


def sheep(seed: int) -> Figures:
    table = pd.read_parquet(recording("sheep/drives.parquet"))
    tested = table.trial.isin(sorted(table.trial.unique())[3::4])
    model = sf.fit(table[~tested], horizon=2, seconds=120, seed=seed)
    driven = sf.fit(table[~tested], driven="dog,shepherd", horizon=2, seconds=120, seed=seed)
    return chosen(model) | sheep_scores(model, driven, table[~tested], table[tested])


def sheep_scores(
    model: sf.Model, driven: sf.Model, fitted: pd.DataFrame, tested: pd.DataFrame
) -> Figures:
    def examples(table: pd.DataFrame) -> tuple[Floats, Floats, Floats, Floats]:
        drives = [drive for _, drive in table.groupby("trial")]
        length = SHEEP_PAST + 1 + SHEEP_AHEAD
        windows = np.concatenate([_windows(as_array(each, 0.1), length)[::5] for each in drives])
        steps = np.linalg.norm(np.diff(windows, axis=1), axis=-1)
        scored = (steps <= 8 * np.nanmedian(steps)).all(axis=1) & (kinds == "sheep")
        past = windows[:, : SHEEP_PAST + 1]
        return past, _regressors(past)[scored], windows[:, SHEEP_PAST + 1 :], scored

    kinds = tested.groupby("id").kind.first().to_numpy()
    past, regressors, future, scored = examples(fitted)
    moved = future[:, -1] - past[:, -1]
    weights = np.linalg.lstsq(np.concatenate(regressors), moved[scored].ravel())[0]
    past, regressors, future, scored = examples(tested)
    moved = future[:, -1] - past[:, -1]
    herders = np.where((kinds == "sheep")[:, None], np.nan, future)

    def expected(field: sf.Model, given: Floats | None = None) -> Floats:
        found = forecasts(field, past, 0.1, SHEEP_AHEAD, kinds=kinds, given=given)
        return (found[0, :, -1] - past[:, -1])[scored]

    found = {
        "model": expected(model),
        "model, with the herders given": expected(model, herders),
        "herders driven, and given": expected(driven, herders),
        "non-interacting baseline": expected(model.without_neighbours()),
        "linear regression": regressors @ weights,
        "constant velocity": SHEEP_AHEAD * (past[:, -1] - past[:, -2])[scored],
    }
    mse = {name: float(np.square(v - moved[scored]).sum(-1).mean()) for name, v in found.items()}
    return {
        **{f"MSE, {name}": value for name, value in mse.items()},
        "over constant velocity's": mse["model"] / mse["constant velocity"],
        "over the linear regression's": mse["model"] / mse["linear regression"],
    }


def _regressors(past: Floats) -> Floats:
    """Each past step, the mean offset of the others, and their mean steps: (..., d, features)."""
    steps = np.nan_to_num(np.diff(past, axis=1))
    offsets = np.nan_to_num(differences(past[:, -1])).mean(axis=-2)
    others = (steps.sum(axis=2, keepdims=True) - steps) / (steps.shape[2] - 1)
    return np.moveaxis(np.concatenate([steps, offsets[:, None], others], axis=1), 1, -1)


def eth_ucy(seed: int) -> Figures:
    scores = {}
    for scene in filter(None, SCENES):
        names = [name for other, names in SCENES.items() if other != scene for name in names]
        model = sf.fit(street(names), horizon=4.8, seconds=240, seed=seed)
        scores[scene] = street_scores(model, street(SCENES[scene]), seed)
    table = pd.DataFrame(scores)
    table["mean"] = table.mean(axis=1)
    return {"scenes": list(table.columns)} | {k: v.round(4).tolist() for k, v in table.iterrows()}


def street(names: list[str]) -> pd.DataFrame:
    def read(name: str) -> pd.DataFrame:
        table = pd.read_csv(recording(f"eth-ucy/{name}.txt"), sep=r"\s+", header=None)
        frame, person, x, y = (table[column] for column in table)
        return pd.DataFrame({"trial": name, "time": frame / 25, "id": person, "x": x, "y": y})

    return pd.concat(map(read, names)).astype({"id": int})


def street_scores(model: sf.Model, table: pd.DataFrame, seed: int) -> dict[str, float]:
    found: dict[str, list[Floats]] = {}
    for _, scene in table.groupby("trial"):
        windows = _windows(as_array(scene, 0.4), STREET_SEEN + STREET_AHEAD)
        windows = windows[np.isfinite(windows).all(axis=(1, 3)).any(axis=1)]
        # Those who are there at the last frame seen go first, and the empty places are cut off.
        absent = np.isnan(windows[:, STREET_SEEN - 1, :, 0])
        order = np.argsort(absent, axis=1, kind="stable")[:, : (~absent).sum(axis=1).max()]
        windows = np.take_along_axis(windows, order[:, None, :, None], axis=2)
        past, truth = np.split(windows, [STREET_SEEN], axis=1)
        scored = np.isfinite(windows).all(axis=(1, 3))
        leads = np.arange(1, STREET_AHEAD + 1)[:, None, None]
        paths = {
            "recorded": truth[None],
            "constant velocity": (past[:, -1:] + leads * (past[:, -1:] - past[:, -2:-1]))[None],
            "one forecast": forecasts(model, past, 0.4, STREET_AHEAD),
            "best of 20": forecasts(model, past, 0.4, STREET_AHEAD, samples=20, seed=seed),
        }
        for name, path in paths.items():
            misses = np.linalg.norm(path - truth, axis=-1)
            for measure, values in (("ADE", misses.mean(axis=2)), ("FDE", misses[:, :, -1])):
                if name != "recorded":
                    found.setdefault(f"{measure}, {name}", []).append(values.min(axis=0)[scored])
            close = np.mean([_near_another(each, scored) for each in path], axis=0)
            found.setdefault(f"near-collisions, {name.removeprefix('best of ')}", []).append(close)
    people = {"people": sum(map(len, found["ADE, one forecast"]))}
    return people | {name: float(np.concatenate(v).mean()) for name, v in found.items()}


def _near_another(paths: Floats, scored: Floats) -> Floats:
    """For each scored person, whether their path ever comes within 0.2 m of another such."""
    near = []
    for path, among in zip(paths, scored, strict=True):
        apart = np.linalg.norm(differences(path[:, among]), axis=-1).min(axis=0)
        near.append((apart + np.eye(len(apart)) < 0.2).any(axis=1))
    return np.concatenate(near)


def _windows(positions: Floats, frames: int) -> Floats:
    """(windows, frames, individuals, 2), as a view."""
    return np.moveaxis(sliding_window_view(positions, frames, axis=0), -1, 1)
