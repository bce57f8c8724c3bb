from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import dynamic_conv


@instantiate_operator_tests(dynamic_conv.OPERATORS)
class TestDynamicQuantizedConv:
    pass
