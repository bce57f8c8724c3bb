"""Runs detectors over a model, as a user of the model report would."""

import copy

import torch.ao.quantization as tq
from torch.ao.quantization.fx._model_report.model_report import ModelReport
from torch.ao.quantization.quantize_fx import prepare_fx


def prepared(model, batch, qconfig=tq.default_qconfig):
    return prepare_fx(copy.deepcopy(model).eval(), tq.QConfigMapping().set_global(qconfig), (batch,))


def calibrated_report(model, batches, *detectors):
    """Detectors go in a list, since the order of a set would decide whose observers are used."""
    report = ModelReport(prepared(model, batches[0]), list(detectors))
    observed = report.prepare_detailed_calibration()
    for batch in batches:
        observed(batch)
    return report


def detect(detector, model, batches):
    """The detector's advice as text, and its findings for each module."""
    (found,) = calibrated_report(model, batches, detector).generate_model_report(True).values()
    return found
