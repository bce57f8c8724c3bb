from qtest.catalog.operators import resampling
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(resampling.OPERATORS, share_samples=True)
class TestResampling:
    pass
