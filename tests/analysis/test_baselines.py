import json

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import swarmfield as sf
from benchmarks import truths
from swarmfield.cli import main
from swarmfield.data import find_segments
from swarmfield.data.regression import make_design, regress
from swarmfield.training.scoring import energy_score
from tests.samples import flock_table, walk


def recording(positions):
    return sf.read(positions, fps=10)


def ornstein_uhlenbeck(frames, particles, seed=0):
    """dx = -x dt + sqrt(2) dW in 1-D, exactly, every 0.1. Its variance is 1."""
    kicks = np.random.default_rng(seed).normal(size=(frames + 60, particles, 1))
    return lfilter([np.sqrt(1 - np.exp(-0.2))], [1, -np.exp(-0.1)], kicks, axis=0)[60:]


def decay(noise):
    field = sf.CallableField(lambda t, cloud, at: -at.states, order=1, noise=noise, autonomous=True)
    field.step = 0.05
    return field


def test_every_score_has_its_closed_form_for_the_ornstein_uhlenbeck_process():
    tracks = recording(ornstein_uhlenbeck(400, 60))
    scores = sf.evaluate(decay(np.sqrt(2)), tracks, horizon=0.4)
    leads = 0.1 * np.arange(1, 5)
    own, still = 1 - np.exp(-2 * leads), 2 * (1 - np.exp(-leads))
    assert scores.baseline == "standing still"
    for at, lead, best, baseline in zip(scores.by_lead, leads, own, still, strict=True):
        found = (at.lead, at.mse, at.linear_mse, at.baseline_mse)
        assert found[:2] + found[3:] == pytest.approx((lead, best, baseline), rel=0.05)
        # The regression has only offsets from the neighbours, so it cannot know the centre.
        assert at.mse < at.linear_mse < at.baseline_mse
    own, still = np.sqrt(2 / np.pi * own), np.sqrt(2 / np.pi * still)  # mean distances
    found = (scores.ade, scores.fde, scores.baseline_ade, scores.baseline_fde)
    assert found == pytest.approx((own.mean(), own[-1], still.mean(), still[-1]), rel=0.03)
    # A Gaussian's own draws score its mean distance over the root of two.
    assert scores.energy_skill == pytest.approx(1 - own[-1] / np.sqrt(2) / still[-1], abs=0.03)
    assert scores.coverage == pytest.approx(0.9, abs=0.02)

    sure = sf.evaluate(decay(0.5), tracks, horizon=0.4)
    assert sure.coverage < 0.55
    assert sure.energy_skill < scores.energy_skill - 0.05
    assert sure.mse == pytest.approx(scores.mse)


def test_the_energy_score_is_its_definition():
    rng = np.random.default_rng(0)
    draws, truth = rng.normal(size=(5, 7, 2)), rng.normal(size=(5, 1, 2))
    direct = [
        cdist(x, y).mean() - cdist(x, x).sum() / (2 * 7 * 6)
        for x, y in zip(draws, truth, strict=True)
    ]
    assert energy_score(draws, truth[:, 0]) == pytest.approx(direct)


def test_the_regression_is_least_squares_on_the_past_and_the_neighbours():
    x = ornstein_uhlenbeck(200, 8).reshape(200, 4, 2).cumsum(axis=0)
    now = np.arange(10, 195)
    steps = {lag: x[now] - x[now - lag] for lag in (1, 2, 3, 4, 5, 6, 7, 9, 10)}
    vectors = (x[now], steps[1], steps[4], steps[10])
    social = [truths.differences(each).mean(axis=-2) for each in vectors]
    features = np.stack([*steps.values(), *social], axis=-1).reshape(-1, 13)
    moved = (x[now + 5] - x[now]).ravel()
    half = len(moved) // 8 // 2 * 8
    true = features[half:] @ np.linalg.lstsq(features[:half], moved[:half])[0]

    tracks = recording(x)
    segments, rows = find_segments(tracks), np.arange(40, 780)
    designs = (
        make_design(tracks, segments, part, np.full((len(part), 1), 5), past=10)
        for part in np.split(rows, [half // 2])
    )
    assert regress(*designs).ravel() == pytest.approx(true)


def test_the_regression_reaches_the_best_forecast_of_a_linear_process_despite_a_glitch(caplog):
    x = ornstein_uhlenbeck(300, 40).cumsum(axis=0)  # each step is e^-0.1 of the last, and a kick
    kicks = (1 - np.exp(-0.1 * np.arange(1, 6))) / (1 - np.exp(-0.1))
    best = (1 - np.exp(-0.2)) * np.square(kicks).sum()
    assert sf.evaluate(no_force(), recording(x), horizon=0.5).linear_mse == pytest.approx(
        best, rel=0.05
    )
    assert "rests on them" not in caplog.text

    tracks, clean = (recording(each) for each in (x, ornstein_uhlenbeck(300, 40, 1).cumsum(axis=0)))
    rows, leads = np.arange(400, 11_000), np.full((10_600, 1), 5)
    training, test = (make_design(t, find_segments(t), rows, leads, 10) for t in (tracks, clean))
    training.features[7] *= 1e4
    assert np.square(regress(training, test) - test.moved).mean() == pytest.approx(best, rel=0.07)


def no_force():
    return sf.system("cucker-smale", H=0)


def test_a_note_names_a_glitch_that_holds_most_of_the_error(caplog):
    x = ornstein_uhlenbeck(400, 30)
    x[:, 3, 0] += 400 / (1 + np.exp(200 - np.arange(400.0)))  # a jump that a tracker smoothed
    sf.evaluate(decay(None), recording(x), horizon=0.3)
    assert "Check id '3' near time 19." in caplog.text


@pytest.mark.parametrize(
    ("motion", "order", "baseline"),
    [
        ("still", 1, "mean of the past"),
        ("still", 2, "mean of the past"),
        ("straight", 2, "line through the past"),
        ("random walk", 2, "standing still"),
    ],
)
def test_noise_alone_is_no_skill(motion, order, baseline, caplog):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.05, (150, 10, 2))
    x = 10 * rng.random((10, 2)) + (noise.cumsum(axis=0) if motion == "random walk" else noise)
    x += (motion == "straight") * 0.1 * np.arange(150)[:, None, None] * rng.normal(size=(10, 2))
    rate = -20.0 * (order == 2 and motion != "straight")  # stop, and so ignore the last step
    law = sf.CallableField(
        lambda t, cloud, at: rate * at.states[..., -2:], order=order, autonomous=True
    )
    scores = sf.evaluate(law, recording(x), horizon=0.5)
    assert scores.baseline == baseline
    assert scores.skill < 0.1
    assert scores.linear_skill < 0.1
    assert ("nothing moves" in caplog.text) == (motion == "still")


def test_smooth_tracks_keep_constant_velocity_at_any_horizon():
    time = np.arange(120) * 0.1
    spring = sf.CallableField(lambda t, cloud, at: -at.states[..., :1], order=2, autonomous=True)
    assert sf.evaluate(spring, walk(time, np.sin(time)), horizon=5).baseline == "constant velocity"


def test_each_kind_has_its_own_errors():
    time = np.arange(40) * 0.1
    table = walk(time, time**2, 2 * time**2)
    table = table.assign(
        kind=np.array(["slow", "fast"])[table.id], vx=2 * table.time * (table.id + 1)
    )
    pushed = sf.CallableField(
        lambda t, c, at: torch.full_like(at.states[..., :1], 2), order=2, autonomous=True
    )
    slow, fast = map(sf.evaluate(pushed, table, horizon=0.5).by_kind.get, ("slow", "fast"))
    assert (slow.fde, slow.baseline_fde, slow.skill) == pytest.approx((0, 0.25, 1), abs=1e-6)
    assert (fast.fde, fast.baseline_fde, fast.skill) == pytest.approx((0.25, 0.5, 0.75))


def test_the_command_shows_each_error_beside_both_baselines(tmp_path, capsys):
    flock_table(runs=3, particles=4).to_csv(tmp_path / "flock.csv", index=False)

    def printed(*flags):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["evaluate", "cucker-smale", str(tmp_path / "flock.csv"), "--set=H=0.5", *flags])
        return capsys.readouterr().out

    scores, lines = json.loads(printed("--json")), printed().splitlines()
    for name in ("mse", "ade", "fde"):
        own, baseline, linear = (scores[each + name] for each in ("", "baseline_", "linear_"))
        beside = f"{own:.4g}  (baseline {baseline:.4g}, linear {linear:.4g})"
        assert any(line.startswith(name.upper()) and line.endswith(beside) for line in lines)
    assert scores["by_lead"][-1]["mse"] == scores["mse"]
    assert scores["energy_skill"] == pytest.approx(1 - scores["fde"] / scores["baseline_fde"])
    assert scores["coverage"] is None
