from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import embedding_packing


@instantiate_operator_tests(embedding_packing.OPERATORS)
class TestEmbeddingPacking:
    pass
