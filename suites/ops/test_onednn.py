from qtest.catalog.operators import onednn
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(onednn.OPERATORS, share_samples=True)
class TestOnednnOperators:
    pass
