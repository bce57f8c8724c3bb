from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import concatenation


@instantiate_operator_tests(concatenation.OPERATORS)
class TestConcatenation:
    pass
