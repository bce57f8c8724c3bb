import pytest

from qtest.reference import qparams


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (qparams.affine(-1.0, 4.1, 0, 255, 1e-7), (0.02, 50)),
        (qparams.affine(1.0, 2.0, -8, 7, 0.5), (0.5, -8)),
        (qparams.dynamic(-1.0, 4.1, -128, 127), (0.02, -78)),
        (qparams.dynamic(-5.1, -1.0, 0, 255), (0.02, 255)),
        (qparams.dynamic(-1e-4, 4e-4, 0, 255), (6.1e-5, 51)),
        (qparams.dynamic(-1.0, 2.54, 0, 255, symmetric=True), (0.02, 128)),
        (qparams.dynamic(0.0, 0.0, 0, 255), (0.1, 0)),
        (qparams.shifted(0.5, 3, 0, 255), (0.5, 3)),
        (qparams.shifted(0.5, -51, 0, 255), (0.6, 0)),
        (qparams.shifted(0.5, 510, 0, 255), (1.0, 255)),
        (qparams.scaled(0.5, 10, 3, 0, 255), (1.5, 10)),
        (qparams.scaled(0.5, 10, -2, -128, 127), (1.0, -11)),
        (qparams.scaled(0.5, 10, 0, 0, 255), (1.0, 0)),
        (qparams.symmetric_scale(-3.0, 1.0, -8, 7, 1e-7), 0.4),
    ],
)
def test_worked_values(got, expected):
    assert got == pytest.approx(expected)
