import numpy as np
import pytest

from qtest.reference import pooling

ROW = np.array([9.0, 1.0, 2.0, 3.0, 5.0])


def test_a_dilated_window_steps_over_the_edge():
    assert pooling.max_pool(ROW, [2], [1], [1], [2], False).tolist() == [1, 9, 3, 5, 3]


def test_ceil_mode_adds_a_window_only_if_it_starts_inside():
    assert pooling.max_pool(ROW, [2], [2], [0], [1], True).tolist() == [9, 3, 5]
    assert pooling.max_pool(ROW, [2], [2], [1], [1], True).tolist() == [9, 2, 5]


@pytest.mark.parametrize(
    ("count_include_pad", "divisor", "expected"),
    [(True, None, [2.5, 2.75, 8 / 3]), (False, None, [5, 2.75, 8]), (True, 2, [5, 5.5, 4])],
)
def test_the_divisor_of_an_average(count_include_pad, divisor, expected):
    """The windows cover -2 to 1, 1 to 4 and, in ceil mode, 4 to 7, of which 5 and 6 are padding."""
    row = np.array([9.0, 1.0, 2.0, 0.0, 8.0])
    got = pooling.avg_pool(row, [4], [3], [2], True, count_include_pad, divisor)
    np.testing.assert_allclose(got, expected)


def test_each_axis_has_its_own_window():
    image = np.arange(6.0).reshape(2, 3)
    assert pooling.avg_pool(image, [2, 1], [1, 2], [0, 0], False, True, None).tolist() == [[1.5, 3.5]]


def test_adaptive_windows_overlap():
    np.testing.assert_allclose(pooling.adaptive_avg_pool(ROW, [2]), [4, 10 / 3])
