import numpy as np
import pytest

from qtest.reference import resampling

ROW = np.array([0.0, 10.0, 20.0])
IMAGE = ROW.reshape(1, 1, 1, 3)


@pytest.mark.parametrize(
    ("scale", "exact", "expected"),
    [(None, False, [0, 0, 10, 20]), (None, True, [0, 10, 10, 20]), (1.6, False, [0, 0, 10, 10])],
)
def test_nearest(scale, exact, expected):
    assert resampling.nearest(ROW, [4], [scale], exact).tolist() == expected


@pytest.mark.parametrize(
    ("align_corners", "expected"), [(True, [0, 4, 8, 12, 16, 20]), (False, [0, 2.5, 7.5, 12.5, 17.5, 20])]
)
def test_bilinear(align_corners, expected):
    np.testing.assert_allclose(
        resampling.bilinear(IMAGE, [1, 6], align_corners, [None, None]).ravel(), expected
    )


@pytest.mark.parametrize(("mode", "outside"), [("zeros", 10), ("border", 20), ("reflection", 15)])
def test_grid_points_inside_and_outside(mode, outside):
    grid = np.array([[[[-0.5, 0.0], [1.5, 0.0]]]])
    np.testing.assert_allclose(resampling.grid_sample(IMAGE, grid, mode, True).ravel(), [5, outside])


def test_reflection_pads_and_crops():
    assert resampling.reflection_pad(ROW, [2, 1]).tolist() == [20, 10, 0, 10, 20, 10]
    assert resampling.reflection_pad(ROW, [-1, 2]).tolist() == [10, 20, 10, 0]


def test_channel_shuffle_interleaves_the_groups():
    assert resampling.channel_shuffle(np.arange(6.0)[None], 2).tolist() == [[0, 3, 1, 4, 2, 5]]
