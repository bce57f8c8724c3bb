"""Every record of torchao, on every axis. Only the aten products are native code, and need a child."""

from functools import partial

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

in_this_process = partial(instantiate_operator_tests, per_backend=False, in_child=False)


@instantiate_operator_tests(kernels.OPERATORS, per_backend=False)
class TestTorchaoAtenProducts:
    pass


@in_this_process(primitives.OPERATORS)
class TestTorchaoPrimitives:
    pass


@in_this_process(casts.OPERATORS)
class TestTorchaoCasts:
    pass


@in_this_process(narrow.OPERATORS)
class TestTorchaoNarrowFormats:
    pass


@in_this_process(configs.OPERATORS)
class TestTorchaoConfigs:
    pass


@in_this_process(subclasses.OPERATORS)
class TestTorchaoSubclasses:
    pass


@in_this_process(qat.OPERATORS)
class TestTorchaoQAT:
    pass


@in_this_process(training.OPERATORS)
class TestTorchaoTraining:
    pass


@in_this_process(optimizers.OPERATORS)
class TestTorchaoOptimizers:
    pass


@in_this_process(calibration.OPERATORS)
class TestTorchaoCalibration:
    pass
