from qtest.catalog.operators import embedding
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(embedding.OPERATORS, share_samples=True)
class TestEmbedding:
    pass
