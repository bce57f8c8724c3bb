"""Every record of torchao, on every axis. Only the aten products are native code, and need a child."""

import pytest

from qtest.catalog.torchao import (
    calibration,
    casts,
    configs,
    kernels,
    narrow,
    optimizers,
    primitives,
    qat,
    subclasses,
    training,
)
from qtest.operators.suite import instantiate_operator_tests

pytestmark = pytest.mark.usefixtures("ao")


@instantiate_operator_tests(kernels.OPERATORS, per_backend=False)
class TestTorchaoAtenProducts:
    pass


@instantiate_operator_tests(primitives.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoPrimitives:
    pass


@instantiate_operator_tests(casts.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoCasts:
    pass


@instantiate_operator_tests(narrow.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoNarrowFormats:
    pass


@instantiate_operator_tests(configs.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoConfigs:
    pass


@instantiate_operator_tests(subclasses.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoSubclasses:
    pass


@instantiate_operator_tests(qat.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoQAT:
    pass


@instantiate_operator_tests(training.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoTraining:
    pass


@instantiate_operator_tests(optimizers.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoOptimizers:
    pass


@instantiate_operator_tests(calibration.OPERATORS, per_backend=False, in_child=False)
class TestTorchaoCalibration:
    pass
