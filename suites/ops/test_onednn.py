from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import onednn


@instantiate_operator_tests(onednn.OPERATORS)
class TestOnednnOperators:
    pass
