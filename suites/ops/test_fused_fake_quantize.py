from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import fused_fake_quantize


@instantiate_operator_tests(fused_fake_quantize.OPERATORS)
class TestFusedFakeQuantize:
    pass
