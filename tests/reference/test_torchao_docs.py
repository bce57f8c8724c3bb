import pytest

from tests.docs import blocks


def test_the_examples_run_and_make_tests():
    pytest.importorskip("torch")
    names = {"__name__": __name__}
    for example in blocks("docs/torchao.md", "python"):
        exec(example, names)
    assert hasattr(names["TestMyConfig"], "test_values_IntxWeightOnlyConfig_int6_linear")
