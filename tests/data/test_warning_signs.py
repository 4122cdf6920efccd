import numpy as np
import pandas as pd
import pytest

import swarmfield as sf


def walkers(count, dimension=2, seed=0, step=1.0):
    rng = np.random.default_rng(seed)
    velocities = step * rng.normal(size=(count, dimension)) + 0.1 * rng.normal(size=(60, count, 1))
    return rng.uniform(200, 400, (count, dimension)) + velocities.cumsum(axis=0)


def signs(positions, **options):
    return sf.inspect(sf.read(positions, **options)).warnings


@pytest.mark.parametrize("count", [1, 2, 30, 400])
@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("step", [0.1, 1, 10])
def test_sound_tracks_give_no_warning(count, dimension, step):
    positions = walkers(count, dimension, step=step)
    assert signs(positions) == signs(positions - positions[0, 0]) == {}
    assert dimension == 1 or signs(positions.round()) == {}


@pytest.mark.parametrize(
    "name",
    [
        "zebrafish/hundred.npy",
        "sheep/drives.parquet",
        "pedestrians/040_c_56_h-.txt",
        "formats/trackpy/bulk_water_linked.csv",
        "formats/trackmate/Frame8_spots.csv",
        "formats/sleap/three-mice.analysis.h5",
        "formats/trex/locusts",
    ],
)
def test_sound_real_recordings_give_no_warning(recordings, name):
    assert signs(recordings / name) == {}


@pytest.mark.parametrize(("code", "rows"), [((0, 0), 1), ((-1, -1), 20), ((0, 480), 9)])
def test_a_code_for_lost_is_pointed_out_in_the_files_terms(caplog, code, rows):
    positions = walkers(3)
    positions[5 : 5 + 2 * rows : 2, 1] = code
    remedy = "`missing='{},{}'`".format(*code)
    assert remedy in signs(positions, y_down=True, scale="3=1 cm")["lost code"]
    assert remedy in caplog.text
    assert signs(positions, missing=code) == {}


@pytest.mark.parametrize(("count", "step"), [(2, 1), (5, 1), (400, 10)])
def test_ids_that_change_places_are_pointed_out(caplog, count, step):
    rng = np.random.default_rng(0)
    shuffled = np.array([rng.permutation(frame) for frame in walkers(count, step=step)])
    assert list(signs(shuffled)) == ["shuffled"]
    assert "as if shuffled" in caplog.text


def test_copies_of_one_track_are_pointed_out_and_not_fitted():
    positions = walkers(5)
    assert (
        "by 1 track, starting with id '5'" in signs(positions[:, [0, 1, 2, 3, 4, 4]])["coincident"]
    )
    with pytest.raises(sf.InputError, match=r"coincide.*9 tracks"):
        sf.fit(positions[:, [0] * 10], steps=1)


def test_still_particles_with_noise_are_pointed_out():
    positions = walkers(10)[0] + np.random.default_rng(0).normal(size=(60, 10, 2)) / 10
    assert "nothing moves" in signs(positions)["still"]
    assert "nothing moves" in str(sf.inspect(positions))


def test_a_flock_that_lands_on_its_own_trail_is_not_shuffled():
    rng = np.random.default_rng(0)
    file = np.arange(20)[:, None] * [1.1, 0] + rng.normal(0, 0.01, (60, 20, 2))
    assert signs(file + np.arange(60)[:, None, None] * [1, 0]) == {}


def test_a_slow_drift_under_noise_is_motion():
    noise = np.random.default_rng(0).normal(0, 0.5, (2000, 5, 2))
    assert signs(walkers(5)[0] + noise + np.arange(2000)[:, None, None] / 20) == {}


def test_codes_for_lost_are_found_in_short_tracks_empty_places_and_pairs():
    empty, mixed = walkers(5), walkers(5)
    empty[:, 3:], mixed[::7, 0], mixed[::9, 1] = 0, 0, -1
    pixels = (
        np.array([[[300 + n // 20, 200]] for n in range(60)]) * (np.arange(60) != 5)[:, None, None]
    )
    for positions in (empty, mixed, pixels, np.array([[[300, 200]], [[0, 0]], [[301, 200]]])):
        assert "`missing='0,0'`" in signs(positions)["lost code"]


def test_ids_that_number_the_rows_are_pointed_out():
    table = pd.DataFrame({"name": "Ann", "t": [0, 1], "id": [101, 201], "x": [5, 6]})
    assert list(signs(table)) == ["unlinked"]
    assert signs(table, columns="id=name") == {}
