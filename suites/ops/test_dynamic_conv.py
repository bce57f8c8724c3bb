from qtest.catalog.operators import dynamic_conv
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(dynamic_conv.OPERATORS, share_samples=True)
class TestDynamicQuantizedConv:
    pass
