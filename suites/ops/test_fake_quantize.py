from qtest.catalog.operators import fake_quantize
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(fake_quantize.OPERATORS, share_samples=True)
class TestFakeQuantize:
    pass
