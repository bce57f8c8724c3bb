from qtest.catalog.operators import quantize
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(quantize.OPERATORS, share_samples=True)
class TestQuantize:
    pass
