import numpy as np
import pytest
import shapely
import torch

from swarmfield import InputError
from swarmfield.geometry import Arenas, Flat, Polygon, walled, with_exits
from swarmfield.geometry.routes import headings, reaches_exit

# A room with a U-shaped obstacle that opens away from the exit, which traps a straight course.
TRAP = Polygon.of(
    shapely.box(0, 0, 10, 10)
    - (shapely.box(4, 2, 7, 8) - shapely.box(4, 3, 6, 7))
    - shapely.Point(8.5, 8).buffer(0.6)
)


def walk(space, points, clearance, stride=0.02):
    """How far each point walks along its headings until it leaves."""
    walked, inside = np.zeros(len(points)), np.ones(len(points), dtype=bool)
    for _ in range(1500):
        steps = stride * headings(space, points[inside], clearance)
        leaves = reaches_exit(space, points[inside], steps)
        assert (leaves | (space.first_wall(points[inside], steps) > 1)).all()
        points[inside] += steps
        walked[inside] += stride
        inside[inside] = ~leaves
        if not inside.any():
            return walked
    raise AssertionError(f"{points[inside]} never left")


@pytest.mark.parametrize("exit", ["box:9.5,4,10,6", "box:10,4,11,6", "circle:9,1,0.3"])
def test_every_route_leads_out_and_meets_no_wall(exit):
    space = with_exits(TRAP, exit, 2)
    walked = walk(space, space.scattered(150, 2, np.random.default_rng(0)), clearance=0.2)
    assert walked.max() < 15


def test_a_route_is_as_short_as_a_taut_string():
    space = with_exits(TRAP, "box:9,0,10,2.5", 2)
    # Out of the U, round two corners of its lower arm, and along it.
    expected = np.hypot(1, 2) + 1 + 5
    [walked] = walk(space, np.array([[5.0, 5.0]]), clearance=1e-3, stride=0.01)
    assert walked == pytest.approx(expected, abs=0.05)


def test_a_door_narrower_than_the_clearance_is_still_found():
    rooms = shapely.box(0, 0, 4, 4) | shapely.box(4, 1.9, 5, 2.1) | shapely.box(5, 0, 9, 4)
    space = with_exits(Polygon.of(rooms), "box:8,0,9,4", 2)
    assert walk(space, np.array([[1.0, 0.5]]), clearance=0.5)[0] == pytest.approx(7.35, abs=0.1)


def test_the_nearest_of_several_exits_is_taken_in_any_dimension():
    space = with_exits(Flat(), "box:-3,-1,-1,-2,1,1; circle:5,0,0,1", 3)
    points = np.array([[0.0, 0, 0], [3, 0, 0]])
    np.testing.assert_allclose(headings(space, points, 0.1), [[-1, 0, 0], [1, 0, 0]], atol=1e-9)


def test_a_step_cannot_jump_an_exit_or_reach_one_through_a_wall(tmp_path):
    (tmp_path / "thin.wkt").write_text(shapely.box(7.2, 0, 7.21, 10).wkt)
    points, steps = np.array([[6.9, 1], [5.9, 5], [7.1, 1]]), np.array([[1, 0], [2, 0], [0.05, 0]])
    for exit in ("box:7.2,0,7.21,10", tmp_path / "thin.wkt"):
        assert reaches_exit(with_exits(TRAP, exit, 2), points, steps).tolist() == [1, 0, 0]


@pytest.mark.parametrize("exit", ["box:11,0,12,1", "circle:6.5,5,0.2"])
def test_an_exit_that_cannot_be_reached_is_refused(exit):
    with pytest.raises(InputError, match=f"The exit {exit} cannot be reached"):
        with_exits(TRAP, exit, 2)


def test_a_fault_in_an_exit_is_not_blamed_on_the_arena():
    with pytest.raises(InputError, match="`exit` is 'box:1,2,3', which is not two corners"):
        with_exits(TRAP, "box:1,2,3", 2)


def test_each_point_meets_the_walls_of_its_own_arena():
    parts = tuple(walled(Flat(), each, 2) for each in ("box:0,0,2,2", "circle:0,0,5"))
    space = Arenas(parts).at(np.array([1, 0, 1]))
    points, steps = torch.tensor([[1.0, 0], [1, 1], [4, 0]]), torch.tensor([[2.0, 0]] * 3)
    assert space.shift(points, steps).tolist() == [[3, 0], [1, 1], [4, 0]]
    assert space.walls(points)[0].amin(-1).tolist() == [4, 1, 1]
    assert space.outside(np.full((3, 2), 3.0)).tolist() == [False, True, False]
    with pytest.raises(InputError, match="2 arenas, and nothing says which"):
        Arenas(parts).outside(np.zeros((1, 2)))
