"""Known defects of the observers and of the utilities around them."""

from typing import Any

import torch
from torch import nn

from qtest.defects import Raises, Wrong, defect
from qtest.defects.tensors import assert_holds


@defect(
    op="load_observer_state_dict",
    condition="An observer has its own `eps`, as those of the symmetric QNNPACK qconfigs do.",
    symptom=Wrong("eps", instead="eps is that of float32"),
    workaround="Use `load_state_dict` with `strict=False`.",
)
def observer_state_loses_eps(trigger: bool, workaround: bool = False) -> None:
    """load_observer_state_dict resets every observer's least scale to the default."""
    from torch.ao import quantization as tq

    eps = 2**-12 if trigger else 2**-23
    model = nn.ModuleDict({"activation_post_process": tq.MinMaxObserver(eps=eps)})
    state = tq.get_observer_state_dict(model)
    if workaround:
        model.load_state_dict(state, strict=False)
    else:
        tq.load_observer_state_dict(model, state)
    loaded = float(model.state_dict()["activation_post_process.eps"])
    assert loaded == eps, f"eps is {loaded}, expected {eps}"


@defect(
    op="load_observer_state_dict",
    condition="The model is scripted and has a per-channel observer.",
    symptom=Raises("AttributeError: .*_load_from_state_dict_script"),
    workaround="Use per-tensor observers in a model whose observers are to be restored.",
    control_is_workaround=True,
)
def scripted_per_channel_observer_state(trigger: bool) -> None:
    """load_observer_state_dict calls a method that scripted per-channel observers lack."""
    from torch.ao import quantization as tq

    observer = tq.PerChannelMinMaxObserver() if trigger else tq.MinMaxObserver()
    model = torch.jit.script(nn.ModuleDict({"observer": observer}))
    tq.load_observer_state_dict(model, tq.get_observer_state_dict(model))


@defect(
    op="PerChannelMinMaxObserver.load_state_dict",
    condition="The state dict is of version 2, which calls the ranges `min_vals` and `max_vals`.",
    symptom=Wrong(
        "^got|^assert {", instead="its own ranges are resized, and any further channels uninitialized"
    ),
    workaround="Rename the keys to `min_val` and `max_val`, and raise the version to 3.",
    control_is_workaround=True,
)
def per_channel_observer_old_state(trigger: bool) -> None:
    """A per-channel observer accepts an old state dict, but does not copy its ranges."""
    from torch.ao import quantization as tq

    observer = tq.PerChannelMinMaxObserver()
    observer(torch.zeros(1, 1))
    name, version = ("max_vals", 2) if trigger else ("max_val", 3)
    metadata: dict[str, Any] = {"version": version}
    observer._load_from_state_dict({name: torch.tensor([7.0])}, "", metadata, False, [], [], [])
    assert_holds(observer.max_val, [7])


@defect(
    op="PlaceholderObserver",
    condition="Dynamic quantization is asked for with the deprecated `compute_dtype`.",
    symptom=Wrong("is_dynamic", instead="the observer is as without that argument"),
    workaround="Pass `is_dynamic=True`.",
    control_is_workaround=True,
)
def placeholder_compute_dtype(trigger: bool) -> None:
    """PlaceholderObserver warns about compute_dtype and then ignores it."""
    from torch.ao import quantization as tq

    observer = tq.PlaceholderObserver(compute_dtype=torch.quint8, is_dynamic=not trigger)
    assert observer.is_dynamic, "is_dynamic is off"


@defect(
    op="get_fqn_to_example_inputs",
    condition="A submodule has optional arguments, and the call does not give exactly half by position.",
    symptom=(
        Wrong("^the recorded inputs", instead="it skips as many optional arguments as the call leaves out"),
        Raises("TypeError: .* positional arguments but"),
    ),
    workaround="Record the inputs with a forward pre-hook.",
)
def example_inputs_optional_arguments(trigger: bool, workaround: bool = False) -> None:
    """get_fqn_to_example_inputs drops or repeats the optional arguments of a submodule."""
    from torch.ao.quantization.utils import get_fqn_to_example_inputs

    class Shift(nn.Module):
        def forward(self, x: int, up: int = 1, down: int = 2) -> int:
            return x + up - down

    model, call, hooked = Shift(), (5, 3, 7) if trigger else (5, 3), []
    model.register_forward_pre_hook(lambda _, inputs: hooked.append(inputs))
    examples = get_fqn_to_example_inputs(model, call)
    recorded = hooked[0] if workaround else examples[""]
    assert Shift()(*recorded) == Shift()(*call), f"the recorded inputs are {recorded}, expected {call}"
