"""Sends the whole catalog through somebody's own FX backend or PT2E quantizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from qtest.catalog.models import MODELS
from qtest.graph.assertions import NOTHING_QUANTIZED
from qtest.graph.cases import ModelCase
from qtest.graph.crossing import Quantize, Trial

__tracebackhide__ = True


@dataclass
class Survey:
    """The names of the models, by what became of each. `known` gives the ids of the defects that one met."""

    right: list[str] = field(default_factory=list)
    in_float: list[str] = field(default_factory=list)
    known: dict[str, list[str]] = field(default_factory=dict)
    failed: dict[str, Exception] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            f"{len(self.right)} right, {len(self.failed)} wrong, {len(self.in_float)} left in float, "
            f"{len(self.known)} with known defects"
        )


def cross_models(
    *,
    backend_config: Any = None,
    qconfig_mapping: Any = None,
    quantizer: Callable[[], Any] | None = None,
    models: Sequence[ModelCase] = MODELS,
) -> Survey:
    """Check the reference model that a `BackendConfig`, or a new `quantizer()`, makes of each model.

    Raises an `AssertionError` that names every model that is wrong, or if no model was quantized and right.
    """
    flow, quantize = _flow(backend_config, qconfig_mapping, quantizer)
    survey = Survey()
    for case in models:
        try:
            defects = Trial(flow, case, None, case.model(), case.batches(), quantize).judge()
        except Exception as error:
            if str(error).startswith(NOTHING_QUANTIZED):
                survey.in_float.append(case.name)
            else:
                survey.failed[case.name] = error
        else:
            if defects:
                survey.known[case.name] = [defect.id for defect in defects]
            else:
                survey.right.append(case.name)
    if survey.failed:
        lines = (f"  {name}: {_headline(error)}" for name, error in survey.failed.items())
        raise AssertionError("\n".join([str(survey), *lines])) from next(iter(survey.failed.values()))
    if not survey.right:
        raise AssertionError(f"no model was quantized and right: {survey}")
    return survey


def _headline(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return first_line if isinstance(error, AssertionError) else f"{type(error).__name__}: {first_line}"


def _flow(backend_config: Any, mapping: Any, quantizer: Any) -> tuple[str, Quantize]:
    """Each flow is imported only if it is asked for, since torch may have dropped the other."""
    if (backend_config is None) == (quantizer is None):
        raise TypeError("cross_models needs either backend_config or quantizer")
    if backend_config is not None:
        from qtest.graph import fx

        return "fx_static", lambda _, model, batches: fx.reference_only(
            model, batches, mapping, backend_config
        )
    if mapping is not None:
        raise TypeError("qconfig_mapping goes with backend_config, and not with quantizer")
    if not callable(quantizer):
        raise TypeError(f"quantizer must be a function that makes a new quantizer, not {quantizer!r}")
    from qtest.graph import pt2e

    return "pt2e_static", lambda _, model, batches: pt2e.static(model, batches, quantizer())
