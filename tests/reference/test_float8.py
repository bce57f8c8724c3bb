import numpy as np
import pytest

from qtest.reference.float8 import FORMATS


@pytest.mark.parametrize(
    ("name", "smallest", "largest", "one"),
    [
        ("float8_e4m3fn", 2**-9, 448, 0x38),
        ("float8_e4m3fnuz", 2**-10, 240, 0x40),
        ("float8_e5m2", 2**-16, 57344, 0x3C),
        ("float8_e5m2fnuz", 2**-17, 57344, 0x40),
    ],
)
def test_landmarks(name, smallest, largest, one):
    assert FORMATS[name].magnitudes()[[1, -1]].tolist() == [smallest, largest]
    assert FORMATS[name].values()[[one, one | 0x80]].tolist() == [1, -1]


def test_e5m2_is_the_upper_byte_of_a_float16():
    halves = (np.arange(256, dtype=np.uint16) << 8).view(np.float16)
    np.testing.assert_array_equal(FORMATS["float8_e5m2"].values().astype(np.float16), halves)


def test_a_tie_goes_to_the_even_pattern():
    assert FORMATS["float8_e4m3fn"].nearest(np.array([17.0, -19.0, 17.1])).tolist() == [16, -20, 18]
