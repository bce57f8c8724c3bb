from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import linear


@instantiate_operator_tests(linear.OPERATORS)
class TestQuantizedLinear:
    pass
