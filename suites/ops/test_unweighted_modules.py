from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import unweighted_modules


@instantiate_operator_tests(unweighted_modules.OPERATORS)
class TestUnweightedModules:
    pass
