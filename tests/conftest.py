import os
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import swarmfield as sf
from tests.samples import flock_table, noisy_table

torch.set_num_threads(1)  # the tests run in parallel
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def recordings():
    folder = Path(os.environ.get("SWARMFIELD_DATA", ""))
    if not (folder / "sunbleak").is_dir():
        pytest.skip("set SWARMFIELD_DATA to the folder of real recordings")
    return folder


@pytest.fixture(scope="session")
def fitted_once(tmp_path_factory, worker_id):
    """Shares a model among the parallel workers."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def fitted(name, fit):
        if (shared / name).exists():
            return sf.load(shared / name)
        model = fit()
        model.save(own / f"{name}.new")
        with suppress(OSError):  # another worker was first
            (own / f"{name}.new").rename(shared / name)
        return model

    return fitted


@pytest.fixture(scope="session")
def flock_model(fitted_once):
    return fitted_once("flock", lambda: sf.fit(flock_table(), steps=700, quiet=True))


@pytest.fixture(scope="session")
def noisy_model(fitted_once):
    options = {"steps": 250, "symmetry": "galilean", "neighbours": "all", "quiet": True}
    return fitted_once("noisy", lambda: sf.fit(noisy_table(blur=0.004), **options))
