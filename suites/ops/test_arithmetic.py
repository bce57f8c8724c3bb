from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import arithmetic


@instantiate_operator_tests(arithmetic.OPERATORS)
class TestArithmetic:
    pass
