from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import special_linear


@instantiate_operator_tests(special_linear.OPERATORS)
class TestSpecialLinear:
    pass
