import numpy as np
import pytest

from qtest.reference import embedding


def test_the_first_code_takes_the_lowest_bits():
    assert embedding.pack_codes(np.array([1, 2, 3]), 4).tolist() == [0x21, 0x03]
    assert embedding.pack_codes(np.array([1, 2, 3, 0, 2]), 2).tolist() == [0b00111001, 0b10]


def test_a_row_ends_in_its_scale_and_bias():
    table = embedding.pack_table(np.array([[1, 15]]), np.array([0.5]), np.array([-2.0]), 4)
    assert table.tolist() == [[0xF1, 0x00, 0x38, 0x00, 0xC0]]
    assert sum(embedding.unpack_table(table, 4)).tolist() == [[-1.5, 5.5]]


@pytest.mark.parametrize(("mode", "first"), [(0, 4), (1, 2), (2, 3)])
def test_bags(mode, first):
    assert embedding.bags(np.array([[1.0], [3.0], [-7.0]]), [0, 2, 2, 3], mode).tolist() == [
        [first],
        [0],
        [-7],
    ]


def test_rounding_and_clipping_both_count_as_loss():
    assert embedding.squared_error(np.array([0.0, 1.25, 5.0]), 0, 3, 2) == 0.25**2 + 2**2
