from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import shape


@instantiate_operator_tests(shape.OPERATORS)
class TestShape:
    pass
