from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import normalization


@instantiate_operator_tests(normalization.OPERATORS)
class TestNormalization:
    pass
