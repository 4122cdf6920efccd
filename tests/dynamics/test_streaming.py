import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import swarmfield as sf
from swarmfield.dynamics import cost, spool

DRIFT = sf.CallableField(lambda t, cloud, at: -at.states, order=1, noise=0.3, step=0.5)
RAGGED = pd.DataFrame({"trial": list("abbbbbcd"), "x": np.arange(8.0), "kind": ["=1", None] * 4})


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("block", [3, 24, 1000])
def test_a_streamed_table_is_the_one_held_in_memory(name, block, tmp_path, monkeypatch):
    sf.write(sf.simulate(DRIFT, RAGGED, until=2, every=0.2), tmp_path / f"held-{name}")
    monkeypatch.setattr(spool, "_BLOCK_ROWS", block)
    assert sf.simulate(DRIFT, RAGGED, until=2, every=0.2, out=tmp_path / name) == 88
    read = pd.read_csv if name.endswith("csv") else pd.read_parquet
    assert_frame_equal(read(tmp_path / name), read(tmp_path / f"held-{name}"), check_exact=True)


def test_memory_does_not_grow_with_the_number_of_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_BLOCK_ROWS", 4000)
    still = sf.CallableField(lambda t, cloud, at: 0 * at.states, order=1, step=100)

    def peak(until):
        tracemalloc.start()
        sf.simulate(still, until=until, every=1, particles=1000, out=tmp_path / "a.parquet")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(2)
    assert peak(120) < 1.2 * peak(12)


def test_nothing_is_visible_until_the_run_is_whole(tmp_path):
    out = tmp_path / "a.csv"
    out.write_text("earlier")

    def law(t, cloud, at):
        assert list(tmp_path.iterdir()) == [out]  # so a kill would leave just this
        if t > 1:
            raise KeyboardInterrupt
        return -at.states

    with pytest.raises(KeyboardInterrupt):
        sf.simulate(sf.CallableField(law, order=1, step=0.1), until=2, every=0.1, out=out)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "earlier")


def test_a_run_that_cannot_fit_on_the_disk_is_refused(tmp_path):
    with pytest.raises(sf.InputError, match="GB free"):
        sf.simulate(DRIFT, until=1e7, every=1, particles=10**7, out=tmp_path / "a.csv")


def test_a_long_run_is_announced_and_an_endless_one_refused(caplog, monkeypatch):
    monkeypatch.setattr(cost, "_TIMED_PAIRS", 1e5)
    timed = []

    def law(t, cloud, at):
        if cloud.size > 1000:
            raise KeyboardInterrupt
        timed.append(time.sleep(1e-6 * cloud.size * at.size / 10))
        return torch.zeros_like(at.states)

    with pytest.raises(KeyboardInterrupt):
        sf.simulate(sf.CallableField(law, order=1), until=1, every=1, particles=50_000)
    assert timed
    assert "hours or more" in caplog.text and "swarmfield distil" in caplog.text
    with pytest.raises(sf.InputError, match=r"days or more.*all pairs of 100,000.*distil"):
        sf.simulate(sf.CallableField(law, order=1, step=1e-4), until=1, every=1, particles=100_000)
