from qtest.catalog.operators import indexing
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(indexing.OPERATORS, share_samples=True)
class TestIndexing:
    pass
