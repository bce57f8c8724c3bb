import numpy as np

from qtest.reference import fake_quantize

X = np.array([-5.0, 0.25, 0.75, 1.1, 9.0])
HALF, THREE = np.array(0.5), np.array(3.0)


def test_ties_go_to_even_before_the_zero_point_is_added():
    output, inside = fake_quantize.forward(X, HALF, THREE, 0, 7)
    assert output.tolist() == [-1.5, 0, 1, 1, 2]
    assert inside.tolist() == [False, True, True, True, False]


def test_a_fractional_zero_point_shifts_the_grid():
    output, _ = fake_quantize.forward(np.array([0.2]), HALF, np.array(2.25), 0, 7)
    assert output.tolist() == [0.375]


def test_saturated_values_teach_the_qparams_and_not_the_input():
    by_input, by_scale, by_zero_point = fake_quantize.derivatives(X, HALF, THREE, 0, 7)
    assert by_input.tolist() == [0, 1, 1, 1, 0]
    np.testing.assert_allclose(by_scale, [-3, -0.5, 0.5, -0.2, 4])
    assert by_zero_point.tolist() == [-0.5, 0, 0, 0, -0.5]


def test_a_moving_average_starts_at_the_first_batch():
    assert fake_quantize.moving_average(np.array([np.inf, 2.0]), np.array([6.0, 6.0]), 0.25).tolist() == [
        6,
        3,
    ]
