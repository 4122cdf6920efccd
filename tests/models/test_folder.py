import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import swarmfield as sf
from tests.samples import flock_table

# Written by the release that introduced each format. Never regenerate them.
KEPT = sorted((Path(__file__).parent / "format_1").glob("*.model"))
KEPT_SINCE = sorted(Path(__file__).parent.glob("format_[2-9]/*.model"))


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(KEPT[0], tmp_path / "a.model"))


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_models_of_format_1_open_whole_and_predict_the_same(path):
    model, stored = sf.load(path), json.loads((path / "model.json").read_text())
    expected = pd.read_csv(path.with_suffix(".csv"))
    answer = ["ax", "ay"] if model.order == 2 else ["vx", "vy"]
    for field, prefix in ((model, "field_"), (model.without_neighbours(), "twin_")):
        found = sf.predict(field, expected)[answer]
        assert_allclose(found, expected[[f"{prefix}0", f"{prefix}1"]], rtol=1e-4, atol=1e-5)
    assert (model.scores.skill, model.noise) == (stored["scores"]["skill"], stored["noise"])
    assert len(sf.simulate(model, until=0.1, every=0.1, particles=7)) == 14


@pytest.mark.parametrize("path", KEPT_SINCE, ids=lambda path: path.stem)
def test_models_of_later_formats_open_whole_and_predict_the_same(path, tmp_path):
    model, expected = sf.load(path), pd.read_csv(path.with_suffix(".csv"))
    found = sf.predict(model, expected).filter(regex="^a" if model.order == 2 else "^v")
    assert_allclose(found, expected.filter(like="field_"), rtol=1e-4, atol=1e-5)
    assert str(model)
    model.save(tmp_path / "a.model")
    assert sf.load(tmp_path / "a.model").record == model.record


def test_a_kept_model_with_memory_forecasts_the_same_from_the_same_past():
    kept = Path(__file__).parent / "format_5"
    path = pd.read_csv(kept / "memory-path.csv")
    found = sf.forecast(kept / "memory.model", path[path.time <= 6], until=3, every=1, quiet=True)
    assert_allclose(found[["x", "y"]], path.loc[path.time > 6, ["x", "y"]], atol=1e-5)


def test_a_saved_model_is_the_same_model(noisy_model, tmp_path):
    noisy_model.save(tmp_path / "new" / "a.model")
    again = sf.load(tmp_path / "new" / "a.model")
    assert again.record == noisy_model.record
    assert again.field.config == noisy_model.field.config
    runs = [sf.simulate(m, until=0.5, every=0.1).to_pandas() for m in (again, noisy_model)]
    assert_frame_equal(*runs, check_exact=True)


def test_a_model_replaces_a_model_and_leaves_nothing_else(flock_model, folder):
    flock_model.save(folder)
    states = flock_table(runs=1, frames=1)
    assert_frame_equal(sf.predict(folder, states), sf.predict(flock_model, states))
    assert sorted(path.name for path in folder.parent.rglob("*")) == [
        "a.model",
        "model.json",
        "weights.safetensors",
    ]


@pytest.mark.parametrize("keep_model", [True, False])
def test_a_folder_with_other_files_is_never_overwritten(flock_model, folder, keep_model):
    if not keep_model:
        (folder / "model.json").write_text('{"layers": 3}')
    (folder / "thesis.tex").write_text("years of work")
    with pytest.raises(sf.InputError, match="another output path"):
        flock_model.save(folder)
    assert (folder / "thesis.tex").read_text() == "years of work"


@pytest.mark.parametrize("failing", ["write_text", "rename"])
def test_a_failed_save_leaves_the_old_model(flock_model, folder, monkeypatch, failing):
    before, real = sf.load(folder).record, getattr(Path, failing)

    def full_disk(path, *arguments, **keywords):
        if path.name in ("model.json", "new"):
            raise OSError(28, "No space left on device")
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(Path, failing, full_disk)
    with pytest.raises(sf.InputError, match="No space left"):
        flock_model.save(folder)
    assert sf.load(folder).record == before
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda d: d.update(format_version=99), "99.*newer.*Upgrade"),
        (lambda d: d.update(format_version="1"), "format_version"),
        (lambda d: d.pop("estimator"), "estimator is missing"),
        (lambda d: d.pop("twin"), "twin"),
        (lambda d: d["field"].update(order=3), "field.order is 3"),
        (lambda d: d["field"].update(width=7), "damaged"),
        (lambda d: d["field"].update(space={"name": "torus"}), "field.space"),
        (lambda d: d["field"]["scales"].update(output="big"), "field.scales.output is big"),
        (lambda d: d["field"]["scales"].update(output=float("nan")), "output is nan"),
    ],
)
def test_a_damaged_or_newer_description_is_refused(folder, damage, words):
    description = json.loads((folder / "model.json").read_text())
    damage(description)
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.raises(sf.InputError, match=words):
        sf.load(folder)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
@pytest.mark.parametrize("damage", [None, lambda b: b[:100], lambda b: b[:-9] + b"\xff" + b[-8:]])
def test_a_missing_cut_or_altered_file_is_refused(folder, name, damage):
    if damage:
        (folder / name).write_bytes(damage((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    with pytest.raises(sf.InputError, match=name):
        sf.load(folder)


def test_a_kept_model_s_members_give_the_same_intervals():
    path = Path(__file__).parent / "format_7" / "members.model"
    expected = pd.read_csv(path.with_suffix(".csv"))
    found = sf.predict(path, expected, interval=True).filter(regex="_(low|high)$")
    assert_allclose(found.filter(regex="^a"), expected.filter(like="kept_"), rtol=1e-3, atol=1e-5)
