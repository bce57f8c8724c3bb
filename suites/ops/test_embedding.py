from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import embedding


@instantiate_operator_tests(embedding.OPERATORS)
class TestEmbedding:
    pass
