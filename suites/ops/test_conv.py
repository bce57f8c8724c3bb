from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import conv


@instantiate_operator_tests(conv.OPERATORS)
class TestQuantizedConv:
    pass
