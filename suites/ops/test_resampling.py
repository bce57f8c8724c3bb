from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import resampling


@instantiate_operator_tests(resampling.OPERATORS)
class TestResampling:
    pass
