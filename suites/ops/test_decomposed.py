from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import decomposed


@instantiate_operator_tests(decomposed.OPERATORS)
class TestDecomposed:
    pass
