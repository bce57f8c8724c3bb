from qtest.catalog.operators import linear
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(linear.OPERATORS, share_samples=True)
class TestQuantizedLinear:
    pass
