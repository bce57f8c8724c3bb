"""The catalog through somebody's own backend."""

import pytest
import torch
from torch import nn
from torch.ao.nn.quantized import reference
from torch.ao.quantization.backend_config import BackendConfig, BackendPatternConfig, DTypeConfig

from qtest.catalog.models import MODELS
from qtest.catalog.models.survey import cross_models
from qtest.graph import fx  # noqa: F401  BackendConfig counts on modules that FX imports.

pytestmark = pytest.mark.usefixtures("fbgemm")

FEW = [case for case in MODELS if case.name in ("linear", "conv2d", "in_place_statement_linear")]


def linear_only(reference_module):
    pattern = BackendPatternConfig(nn.Linear).set_root_module(nn.Linear)
    pattern.add_dtype_config(DTypeConfig(torch.quint8, torch.quint8, torch.qint8, torch.float))
    return BackendConfig().set_backend_pattern_config(
        pattern.set_reference_quantized_module(reference_module)
    )


def test_each_model_is_accounted_for():
    survey = cross_models(backend_config=linear_only(reference.Linear), models=FEW)
    assert (survey.right, survey.in_float) == (["linear"], ["conv2d"])
    assert "fx_drops_in_place_statement" in survey.known["in_place_statement_linear"]


def test_every_wrong_model_is_named():
    class WithoutBias(reference.Linear):
        def forward(self, x):
            return x @ self.get_weight().T

        @classmethod
        def from_float(cls, *arguments):
            layer = super().from_float(*arguments)
            layer.__class__ = cls
            return layer

    with pytest.raises(
        AssertionError, match=r"0 right, 2 wrong.*\n  linear: far from.*\n  in_place_statement"
    ):
        cross_models(backend_config=linear_only(WithoutBias), models=FEW)


def test_backend_that_quantizes_nothing_fails():
    with pytest.raises(AssertionError, match="no model was quantized"):
        cross_models(backend_config=BackendConfig(), models=FEW)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({}, "either backend_config or quantizer"),
        ({"quantizer": object()}, "a function that makes a new quantizer"),
        ({"quantizer": object, "qconfig_mapping": {}}, "goes with backend_config"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(TypeError, match=message):
        cross_models(**arguments)
