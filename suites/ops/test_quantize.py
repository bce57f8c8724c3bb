from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import quantize


@instantiate_operator_tests(quantize.OPERATORS)
class TestQuantize:
    pass
