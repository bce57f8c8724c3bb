from qtest.catalog.operators import arithmetic
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(arithmetic.OPERATORS)
class TestArithmetic:
    pass
