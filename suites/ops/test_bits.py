from qtest.catalog.operators import bits
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(bits.OPERATORS, share_samples=True)
class TestBits:
    pass
