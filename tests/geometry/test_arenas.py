import numpy as np
import pytest
import shapely
import torch

import swarmfield as sf

# An L-shaped room with a thin pillar.
ROOM = "POLYGON ((0 0, 4 0, 4 2, 2 2, 2 4, 0 4, 0 0), (1 0.5, 1.01 0.5, 1.01 1.5, 1 1.5, 1 0.5))"


def walled(arena, inside=(0, 0), **options):
    return sf.read(np.array([[inside]]), arena=arena, **options).space


@pytest.fixture
def room(tmp_path):
    (tmp_path / "room.wkt").write_text(ROOM)
    return walled(tmp_path / "room.wkt", (3, 1))


def test_a_box_folds_a_straight_path():
    rng = np.random.default_rng(0)
    box = walled("box:1,-2,3,1", (2, 0))
    starts, steps = box.scattered(500, 2, rng), rng.normal(0, 3, (500, 2))
    ends, velocities = box.travel(starts, steps, steps)
    low, side = np.array([1, -2]), np.array([2, 3])
    phase = (starts + steps - low) % (2 * side)
    assert ends == pytest.approx(low + side - np.abs(phase - side), abs=1e-12)
    assert velocities == pytest.approx(np.where(phase < side, steps, -steps))


def test_a_circle_keeps_speed_and_angular_momentum():
    rng = np.random.default_rng(0)
    disc = walled("circle:5,5,2", (5, 5))
    starts, steps = 5 + rng.uniform(-1, 1, (500, 2)), rng.normal(0, 2, (500, 2))
    ends, velocities = disc.travel(starts, steps, steps)

    def momentum(x, v):
        return (x[:, 0] - 5) * v[:, 1] - (x[:, 1] - 5) * v[:, 0]

    assert np.hypot(*(ends - 5).T).max() <= 2
    assert np.hypot(*velocities.T) == pytest.approx(np.hypot(*steps.T))
    assert momentum(ends, velocities) == pytest.approx(momentum(starts, steps))


def test_nothing_leaves_a_polygon_or_passes_through_a_thin_obstacle(room):
    ends, velocities = room.travel(np.array([[0.8, 1.0]]), np.array([[0.5, 0.0]]), np.ones((1, 2)))
    assert ends == pytest.approx(np.array([[0.7, 1.0]]))
    assert velocities == pytest.approx(np.array([[-1.0, 1.0]]))
    rng = np.random.default_rng(0)
    points = np.vstack([room.scattered(300, 2, rng), [[0, 0], [2, 2], [4, 1]]])
    for _ in range(30):
        points = room.shift(points, rng.normal(0, 1, points.shape))
        assert shapely.intersects_xy(shapely.from_wkt(ROOM), *points.T).all()


def test_distances_to_a_polygons_walls_agree_with_shapely(room):
    points = np.random.default_rng(0).uniform(-1, 5, (400, 2))
    shape, tensor = shapely.from_wkt(ROOM), torch.tensor(points, requires_grad=True)
    depths, normals = room.walls(tensor)
    sign = np.where(shapely.contains_xy(shape, *points.T), 1, -1)
    expected = sign * shapely.distance(shape.boundary, shapely.points(points))
    assert depths[:, 0].detach().numpy() == pytest.approx(expected)
    assert torch.autograd.grad(depths[:, 0].sum(), tensor)[0].allclose(normals[:, 0])
    moved = np.linalg.norm(room.brought_inside(points) - points, axis=1)
    assert moved == pytest.approx((-expected).clip(0), abs=1e-7)
    assert not room.outside(room.brought_inside(points)).any()


def test_a_corridor_wraps_one_way_and_bounces_the_other():
    corridor = walled("box:0,0,10,2", periodic=(10, None))
    step = torch.tensor([[0.3, 0.3]], dtype=torch.float64)
    ends, velocities = corridor.travel(step.new_tensor([[9.9, 1.9]]), step, step)
    assert ends[0].tolist() == pytest.approx([0.2, 1.8])
    assert velocities[0].tolist() == pytest.approx([0.3, -0.3])


def test_an_arena_is_given_in_the_files_own_coordinates():
    assert walled("box:0,1,4,3", (1, 2), y_down=True) == walled("box:0,-3,4,-1", (1, -2))
    assert walled("circle:1,2,3", y_down=True) == walled("circle:1,-2,3")


@pytest.mark.parametrize(
    ("options", "arena", "words"),
    [
        ({}, "box:0,0,1", "two corners"),
        ({}, "box:1,1,0,0", "lowest corner first"),
        ({}, "box:0,0,0,1,1,1", "3 axes"),
        ({}, "circle:0,0,-1", "radius"),
        ({}, "circle:0,nan,1", "finite"),
        ({}, "square:1", "cannot be read"),
        ({}, "POLYGON ((0 0, 1 1, 1 0, 0 1, 0 0))", "Self-intersection"),
        ({}, "LINESTRING (0 0, 1 1)", "not one polygon"),
        ({"periodic": (1, 1)}, "box:0,0,1,1", "no wall"),
        ({"periodic": (1, None)}, "circle:0,0,1", "Only a box"),
        ({"periodic": (9, None)}, "box:0,0,4,2", "Make them equal"),
        ({"sphere": True}, "box:0,0,1,1", "cannot lie on"),
    ],
)
def test_a_bad_arena_is_refused(options, arena, words, tmp_path):
    if arena.isupper():
        (tmp_path / "a.wkt").write_text(arena)
        arena = tmp_path / "a.wkt"
    with pytest.raises(sf.InputError, match=words):
        walled(arena, **options)
