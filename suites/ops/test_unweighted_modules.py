from qtest.catalog.operators import unweighted_modules
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(unweighted_modules.OPERATORS, share_samples=True)
class TestUnweightedModules:
    pass
