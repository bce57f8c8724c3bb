from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import indexing


@instantiate_operator_tests(indexing.OPERATORS)
class TestIndexing:
    pass
