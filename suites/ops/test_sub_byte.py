from qtest.catalog.operators import sub_byte
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(sub_byte.OPERATORS, share_samples=True)
class TestSubByte:
    pass
