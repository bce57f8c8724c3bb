from qtest.catalog.operators import fused_fake_quantize
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(fused_fake_quantize.OPERATORS, share_samples=True)
class TestFusedFakeQuantize:
    pass
