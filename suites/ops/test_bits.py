from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import bits


@instantiate_operator_tests(bits.OPERATORS)
class TestBits:
    pass
