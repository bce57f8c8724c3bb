from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import fake_quantize


@instantiate_operator_tests(fake_quantize.OPERATORS)
class TestFakeQuantize:
    pass
