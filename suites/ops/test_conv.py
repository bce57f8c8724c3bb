from qtest.catalog.operators import conv
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(conv.OPERATORS)
class TestQuantizedConv:
    pass
