from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import dynamic_linear


@instantiate_operator_tests(dynamic_linear.OPERATORS)
class TestDynamicQuantizedLinear:
    pass
