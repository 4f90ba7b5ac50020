import pytest

from splatserve.formats.cameras.selection import choose, sized
from splatserve.formats.cameras.views import SavedView
from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError

NAMES = ["./left/0001.jpg", "right\\0001.jpg", "left/0002.JPG", "left/0002.png", "2024"]
VIEWS = [SavedView(name, Camera()) for name in NAMES]


@pytest.mark.parametrize(
    ("choice", "indices"),
    [
        ("0", [0]),
        ("-1", [4]),
        ("1:3", [1, 2]),
        ("::2", [0, 2, 4]),
        ("right/0001", [1]),
        ("left/0001.png", [0]),
        ("0002.png", [3]),
        ("2024", [4]),
    ],
)
def test_views_are_chosen_by_index_slice_or_name(choice, indices):
    assert list(choose(VIEWS, choice)) == indices


@pytest.mark.parametrize("choice", ["5", "7:", "::0", "up.jpg", ""])
def test_a_choice_of_nothing_says_what_there_is(choice):
    with pytest.raises(InvalidArgumentError, match=r"from 0 to 4, or a name such as '\./left"):
        choose(VIEWS, choice)


def test_an_ambiguous_name_is_refused():
    with pytest.raises(InvalidArgumentError, match=r"matches views 0 .* and 1"):
        choose(VIEWS, "0001")


def test_scaling_keeps_the_pictures_edges_although_sides_are_rounded():
    camera = Camera(width=101, height=50, fx=202, fy=100, cx=50.5, cy=10)
    small = sized(camera, scale=0.2)
    assert (small.width, small.height) == (20, 10)
    assert (small.fx, small.fy, small.cx, small.cy) == pytest.approx((40, 20, 10, 2))
