import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import Geod

import swarmfield as sf
from tests.io.exports import SEEN, lines, written
from tests.samples import flock_table

WALK = "0,a,10,60 / 1,a,10.000018,60 / 0,b,10,60.001 / 1,b,10,60.001009"


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("lon,lat", None),
        ("Longitude (°),Latitude (°)", None),
        ("lon,lat", "x=lon,y=lat"),
        ("lon,lat", "x=lat,y=lon"),
        ("O,N", "lon=O,lat=N"),
    ],
)
def test_degrees_become_metres(read_text, header, columns):
    tracks = read_text(f"time,id,{header} / {WALK}", columns=columns)
    assert_allclose(tracks.positions[2:] - tracks.positions[:2], np.eye(2), atol=0.005)
    assert tracks.units.length == "m"


@pytest.mark.parametrize("centre", [(180, -17), (0, 89.99), (-70, -50), (359.99, 10)])
def test_projected_distances_are_geodesic_and_go_back_to_degrees(centre, tmp_path):
    offsets = np.random.default_rng(0).uniform(-0.009, 0.009, (20, 2))
    lon, lat = (centre + offsets).T
    lon = (lon + 180) % 360 - 180
    tracks = sf.read(pd.DataFrame({"time": range(20), "id": 1, "lon": lon, "lat": lat}))
    lengths = np.linalg.norm(np.diff(tracks.positions, axis=0), axis=1)
    assert_allclose(lengths, Geod(ellps="WGS84").line_lengths(lon, lat), rtol=1e-6)
    assert_allclose(tracks.to_pandas()[["lon", "lat"]].T, [lon, lat], rtol=0, atol=1e-8)
    for as_read in (False, True):
        sf.write(tracks, tmp_path / "a.csv", as_read=as_read)
        again = sf.read(tmp_path / "a.csv")
        assert_allclose(again.positions, tracks.positions, atol=1e-5)
        assert (again.units.length, bool(again.coordinates.origin)) == ("m", as_read)


def test_what_is_no_place_or_is_far_away_is_pointed_out(read_text, caplog):
    with pytest.raises(sf.InputError, match=r"line 2.*no place on Earth"):
        read_text("time,id,lon,lat / 0,a,35,139")
    with pytest.raises(sf.InputError, match="Drop `y_down`"):
        read_text(f"time,id,lon,lat / {WALK}", y_down=True)
    read_text(f"time,id,lon,lat / {WALK} / 2,a,0,0")
    assert "too long" in caplog.text
    assert "`missing='0,0'`" in caplog.text


def test_a_fence_is_given_in_degrees(read_text):
    tracks = read_text(f"time,id,lon,lat / {WALK}", arena="box:9.999,59.999,10.001,60.002")
    assert list(tracks.space.outside(np.array([[50.0, 0], [60, 0]]))) == [False, True]


@pytest.mark.parametrize("joint", ["-", "_", "."])
def test_movebank(read_text, caplog, joint):
    header = (
        "event-id,visible,timestamp,location-long,location-lat,individual-taxon-canonical-name,"
        "tag-local-identifier,individual-local-identifier"
    )
    rows = [
        "1,true,2012-08-01 03:00:00.000,36.9,0.35,Papio anubis,2426,Ann",
        "2,false,2012-08-01 03:00:01.000,37.9,0.35,Papio anubis,2426,Ann",
        "3,true,2012-08-01 03:00:02.000,36.9,0.350018,Papio anubis,2430,Ann",
        "4,true,2012-08-01 03:00:02.000,8.9,47.7,,2431,",
        "5,true,2012-08-01 03:00:03.000,,,Papio anubis,2430,Ann",
    ]
    tracks = read_text(" / ".join([header.replace("-", joint), *rows]))
    assert (list(tracks.id), list(tracks.time)) == (["Ann", "Ann"], [0, 2])
    assert_allclose(np.diff(tracks.positions, axis=0), [[0, 1.99]], atol=0.005)
    assert "1 row that Movebank marks as outliers" in caplog.text


def test_a_scale_gives_lengths_a_unit_that_tables_keep(tmp_path):
    table = pd.DataFrame({"time": [0], "x": [412.0], "y": [206.0], "vx": [41.2], "vy": [41.2]})
    tracks = sf.read(table, scale="412px = 30 cm", y_down=True, arena="box:0,0,824,412")
    assert_allclose(tracks.states(2), [[30, -15, 3, -3]])
    assert list(tracks.space.outside(np.array([[59.0, -29], [61, -29]]))) == [False, True]
    assert_allclose(sf.read(table, scale="412=30 cm", periodic="824,824").space.lengths, 60)
    pd.testing.assert_frame_equal(tracks.to_pandas(as_read=True), table, check_dtype=False)
    for name in ("a.csv", "a.parquet"):
        sf.write(tracks, tmp_path / name)
        assert sf.read(tmp_path / name).units.length == "cm"
    assert sf.plots.snapshot(tracks).get_xlabel() == "x (cm)"


@pytest.mark.parametrize(
    "options",
    [
        *({"scale": each} for each in ("30 cm", "412=30", "0=1 cm", "-1=1 cm", 3)),
        *({"missing": each} for each in ("lost", "", "0,0,0", "nan")),
        *({"kinds": each} for each in ("dog", "0=", "0=a,0=b", "7=dog")),
        *({"axes": each} for each in ("a,b,c", "id,xy", "frame,frame,xy", "frame,xy")),
        {"dates": "american"},
        {"resample": 0},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(sf.InputError, match=f"`{next(iter(options))}"):
        sf.read(np.zeros((3, 2, 2)), **options)


def test_kinds_can_be_given(read_text):
    text = "id,x / 1,0 / 2,1 / rex,2"
    assert list(read_text(text, kinds="rex=dog, *=sheep").kind) == ["sheep", "sheep", "dog"]
    assert list(read_text(text, kinds={1: "ram"}).kind) == ["ram", "other", "other"]
    assert list(read_text("id,x,kind / 1,0,a / 2,1,a", kinds="2=b").kind) == ["a", "b"]


def test_a_position_that_means_lost_is_missing(read_text, tmp_path):
    text = "time,id,x,y / 0,1,300,0 / 1,1,0,0 / 2,1,-1,-1 / 3,1,303,200"
    assert list(read_text(text, missing="0,0").time) == [0, 2, 3]
    assert list(read_text(text, missing=-1, scale="2=1 cm").time) == [0, 1, 3]
    levels = "scorer,a,a,a,a", "bodyparts,nose,nose,tail,tail", "coords,x,y,x,y"
    pose = lines(tmp_path / "pose.csv", *levels, "0,300,200,0,0")
    assert sf.read(pose, missing=(0, 0)).positions.tolist() == [[300, 200]]


def test_a_constant_z_is_left_out_unless_the_field_needs_it(read_text, caplog):
    text = "id,t,x,y,z,vx,vy,vz / 1,0,1,1,5,1,0,0 / 1,1,2,1,5,1,0,0"
    tracks = read_text(text)
    assert tracks.states(2).tolist() == [[1, 1, 1, 0], [2, 1, 1, 0]]
    assert "z is 5 throughout" in caplog.text
    assert list(tracks.to_pandas(as_read=True).z) == [5, 5]
    assert read_text(text, columns="z=z").dimension == 3
    assert read_text(text.replace("1,0,0", "1,0,1")).dimension == 3
    states = read_text("x,y,z,vx,vy,vz / 1,1,0,1,0,0 / 2,3,0,0,1,0")
    assert "az" in sf.predict("cucker-smale", states)
    field = sf.system("cucker-smale")
    field.dimension = 3
    assert "az" in sf.predict(field, tracks)


def fitted(table, folder, **options):
    sf.fit(sf.read(table, **options), model="cucker-smale", out=folder / "a.model", quiet=True)
    return sf.load(folder / "a.model")


def test_a_model_of_a_flat_recording_takes_states_with_the_same_z(tmp_path):
    table = flock_table(runs=6, particles=5, frames=12).assign(z=0.0, vz=0.0)
    model, states = fitted(table, tmp_path), table[table.time == 0]
    assert sf.predict(model, states).equals(sf.predict(model, states.drop(columns=["z", "vz"])))


def test_a_model_remembers_its_scale_and_its_y_axis(tmp_path, caplog):
    table = flock_table(runs=6, particles=5, frames=12)
    pixels = table.assign(x=100 * table.x, y=-100 * table.y, vx=100 * table.vx, vy=-100 * table.vy)
    options = {"scale": "100=1 cm", "y_down": True}
    model = fitted(pixels, tmp_path, **options)
    for name, as_read in (("cm.csv", False), ("px.csv", True)):
        sf.simulate(model, until=0.1, every=0.1, out=tmp_path / name, as_read=as_read)
    cm, px = (sf.read(tmp_path / name) for name in ("cm.csv", "px.csv"))
    assert (cm.units.length, px.units.length) == ("cm", None)
    assert_allclose(px.states(2), cm.states(2) * [100, -100, 100, -100])
    ahead = sf.forecast(model, sf.read(pixels, **options), until=0.1, every=0.1, as_read=True)
    assert_allclose(ahead.y, pixels.groupby(["trial", "id"]).y.last(), atol=20)
    assert "The model's data" not in caplog.text
    sf.predict(model, pixels)
    assert "read with `y_down`" in caplog.text
    assert "`scale='100=1 cm'`" in caplog.text
    with pytest.raises(sf.InputError, match="`scale='100=1 cm'`"):
        sf.predict(model, written(tmp_path, "sleap.h5"))
    assert_array_equal(sf.read(tmp_path / "sleap.h5").positions, SEEN)


def test_a_model_projects_later_recordings_as_it_did_its_own(tmp_path):
    table = flock_table(runs=6, particles=5, frames=12)
    degrees = table.assign(lon=table.pop("x") / 111_319, lat=table.pop("y") / 110_574)
    model = fitted(degrees, tmp_path)
    moved = degrees[degrees.trial == degrees.trial.min()].assign(lon=lambda t: t.lon + 0.01)
    predicted = sf.predict(model, moved)
    assert_allclose(predicted.x, moved.lon * 111_319, atol=0.01)
    assert_allclose(predicted.lon, moved.lon, atol=1e-10)


def test_rows_in_different_units_are_refused(read_text):
    table = "time,id,x,y,length_unit / 0,a,1,2,cm / 1,a,2,2,{}"
    assert read_text(table.format("CM")).units.length == "cm"
    with pytest.raises(sf.InputError, match=r"line 3.*'m' is not cm"):
        read_text(table.format("m"))


def test_a_collars_hemispheres_and_heights_are_obeyed(read_text):
    table = "time,id,GPS_Lat,N/S,GPS_Lon,E/W,z (ft) / 0,a,33,S,70,W,100 / 1,a,33.001,S,70.001,W,200"
    tracks = read_text(table)
    assert tracks.to_pandas()[["lon", "lat"]].to_numpy()[0] == pytest.approx([-70, -33])
    assert np.diff(tracks.positions, axis=0)[0] == pytest.approx([-93.45, -110.9, 30.48], abs=0.02)


def test_degrees_beside_an_accelerometer_are_pointed_out(read_text, caplog):
    table = "time,id,lon,lat,x,y,z / 0,a,10,60,0.1,0.2,0.98 / 1,a,10.000018,60,0.2,0.1,1.01"
    assert read_text(table).dimension == 3
    assert "`columns='lon=NAME,lat=NAME'`" in caplog.text
    step = np.diff(read_text(table, columns="lon=lon,lat=lat").positions, axis=0)[0]
    assert step == pytest.approx([1, 0], abs=0.01)


@pytest.mark.parametrize("options", [{"arena": "box:0,0,5,5"}, {"periodic": "5,5"}, {}])
@pytest.mark.parametrize("z", ["0", ""])
def test_a_flat_recording_is_flat_in_any_flat_space(read_text, options, z):
    tracks = read_text(f"1,0,1,1,{z} / 1,1,2,1,{z}", columns="id,t,x,y,z", **options)
    assert tracks.positions.tolist() == [[1, 1], [2, 1]]


@pytest.mark.parametrize("options", [{"arena": "box:0,0,-1,5,5,1"}, {"periodic": "5,5,5"}])
def test_a_space_with_three_axes_keeps_a_constant_z(read_text, options):
    assert read_text("id,t,x,y,z / 1,0,1,1,0 / 1,1,2,1,0", **options).dimension == 3


@pytest.mark.parametrize("unit", ["\N{MICRO SIGN}m", "micron"])
def test_calibrated_columns_are_preferred_to_slices_however_spelled(read_text, unit):
    tracks = read_text(f"z,y,x,z_{unit},y_{unit},x_{unit} / 1,10,20,5,1,2")
    assert (tracks.positions.tolist(), tracks.units.length) == ([[2, 1, 5]], "um")


def test_velocities_are_brought_into_the_units_of_the_positions(read_text):
    tracks = read_text("time (ms),id,x (cm),y (cm),vx (m/s),vy (m/s) / 0,1,0,0,1,2")
    assert tracks.velocities[0] == pytest.approx([0.1, 0.2])
