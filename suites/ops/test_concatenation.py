from qtest.catalog.operators import concatenation
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(concatenation.OPERATORS)
class TestConcatenation:
    pass
