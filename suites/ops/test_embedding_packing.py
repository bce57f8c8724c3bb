from qtest.catalog.operators import embedding_packing
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(embedding_packing.OPERATORS, share_samples=True)
class TestEmbeddingPacking:
    pass
