from qtest.catalog.operators import arithmetic
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(arithmetic.OPERATORS, share_samples=True)
class TestArithmetic:
    pass
