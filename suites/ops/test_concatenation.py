from qtest.catalog.operators import concatenation
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(concatenation.OPERATORS, share_samples=True)
class TestConcatenation:
    pass
