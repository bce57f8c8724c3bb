from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import sub_byte


@instantiate_operator_tests(sub_byte.OPERATORS)
class TestSubByte:
    pass
