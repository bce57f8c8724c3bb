from qtest.catalog.operators import dynamic_linear
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(dynamic_linear.OPERATORS, share_samples=True)
class TestDynamicQuantizedLinear:
    pass
