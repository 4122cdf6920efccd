import numpy as np
import pytest

import swarmfield as sf
from benchmarks import truths
from swarmfield.models.record import Settings
from swarmfield.training import comparison, stages
from swarmfield.training.comparison import standings
from tests.samples import flock_table, noisy_states

FLOCK = flock_table(runs=8, particles=4, frames=12).iloc[1:]


def test_models_share_one_split_and_a_grid_and_are_ranked_beside_the_baseline(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(stages, "_FEWEST_BASELINE_STEPS", 10)
    grid = tmp_path / "grid.toml"
    grid.write_text(
        'width = 8\n[transformer]\nsymmetry = "galilean"\nlearning-rate = [1e-9, 0.02]\n'
    )
    models = ["mlp", "transformer", "pair-kernel"]
    table = sf.compare(FLOCK, models=models, grid=grid, seeds=2, steps=5, quiet=True)
    assert table.model.tolist() == ["pair-kernel", "transformer", "constant velocity", "mlp"]
    assert (table.learning_rate[1], table.width[1], table.seeds[1]) == (0.02, 8, 2)
    assert table.mse_sd[1] > 0
    assert table.note[0] == "Beats transformer."
    assert "the count changes" in table.note[3]
    assert table.skill[:3].tolist() == pytest.approx(1 - table.mse[:3] / table.mse[2])
    assert table.attrs["split"] == "whole trials"


def test_a_comparison_leaves_open_what_a_fit_leaves_open(monkeypatch):
    tried = []

    def refuse(data, settings, *_):
        tried.append((settings.pooling, settings.memory, settings.own_term))
        raise sf.InputError("Enough.")

    monkeypatch.setattr(comparison, "train", refuse)
    sf.compare(FLOCK, models="transformer", seeds=1, quiet=True)
    assert tried == [("auto", "auto", "auto")]


def test_a_grid_may_list_the_memory_and_the_own_term():
    table = truths.table(noisy_states()[0][:6, :60, :4], every=0.04)
    grid = {"transformer": {"memory": 2, "own_term": "propulsion", "symmetry": "euclidean"}}
    options = {"seeds": 1, "steps": 3, "horizon": 0.12, "quiet": True}
    row = sf.compare(table, models="transformer", grid=grid, **options).set_index("model").T
    assert (row.transformer.memory, row.transformer.own_term) == ("2", "propulsion")
    assert np.isfinite(row.transformer.mse)


def test_a_setting_is_chosen_on_validation_and_failures_are_counted():
    lucky, sound = (Settings("mlp", 2, 1, None, None, "auto", "auto", 0, depth=n) for n in (1, 2))
    outcomes = {
        lucky: [{"validation_mse": 2.0, "mse": 0.1, "skill": 0.9}, {"failure": "It diverged."}],
        sound: [{"validation_mse": 1.0, "mse": 1.5, "skill": -0.5}, {"failure": "It diverged."}],
    }
    baseline, model = standings(outcomes, {}, order=1).itertuples()
    assert (baseline.model, model.depth, model.mse, model.seeds) == ("standing still", 2, 1.5, 1)
    assert "1 of 2 fits failed" in model.note


def test_snapshots_are_compared_by_the_models_that_can_take_them():
    x = np.random.default_rng(0).normal(size=(5, 20, 2))
    table = truths.table(truths.solve_first_order(truths.aggregation, x, 0.2, 8), every=0.2)
    options = {"models": "pair-kernel,weak-form", "order": 1, "seeds": 1, "steps": 1, "quiet": True}
    found = sf.compare(table.drop(columns="id"), **options).set_index("model")
    assert found.transport_skill["weak-form"] > 0.8
    assert "no ids" in found.note["pair-kernel"]
    assert sf.compare(table, **options).set_index("model").skill["weak-form"] > 0.95


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"dept": [1]}, "'dept'"),
        ({"depth": []}, "List the values"),
        ({"depth": ["deep"]}, "whole number"),
        ({"learning_rate": [-1]}, "above 0"),
        ({"oracle": {"depth": 1}}, "'oracle'"),
        ({"pair-kernel": {"depth": 1}}, "no `depth`"),
        ("absent.toml", "cannot be read"),
    ],
)
def test_a_faulty_grid_is_refused_before_any_fit(grid, words):
    with pytest.raises(sf.InputError, match=words):
        sf.compare(FLOCK, grid=grid)
