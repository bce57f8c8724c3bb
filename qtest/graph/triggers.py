"""Where in the crossing of cases and flows each known defect may show."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache

from qtest.defects import Defect, Wrong, catalog
from qtest.graph.symptoms import NOISE


@dataclass(frozen=True)
class Trigger:
    """A defect's id, with the flows and the cases that it excuses as shell patterns apart by spaces."""

    defect: str
    flows: str
    cases: str

    def covers(self, flow: str, case: str) -> bool:
        return _matches(flow, self.flows) and _matches(case, self.cases)


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


_FX_STATIC = "fx_static fx_qat"
_SCRIPT_STATIC = "script_static script_traced"

TRIGGERS = (
    Trigger("fuse_fx_shared_conv", "fx_*", "called_twice_once_with_*"),
    Trigger("fuse_grouped_deconv_bn", "fx_static eager_static", "conv_transpose2d_grouped_bn"),
    Trigger("fuse_linear_bn_wrong_axis", "fx_* eager_static eager_qat", "linear_bn_on_rank_3"),
    Trigger("fx_add_alpha", _FX_STATIC, "add_alpha"),
    Trigger("fx_module_called_twice", _FX_STATIC, "called_twice_conv2d called_twice_linear"),
    Trigger("fx_cat_sharing_is_not_transitive", _FX_STATIC, "cat_with_second_user_*"),
    Trigger("fx_drops_in_place_statement", "fx_*", "in_place_statement_*"),
    Trigger("fx_functional_conv_defaults", _FX_STATIC, "f_conv2d_defaults"),
    Trigger("fx_floor_divide_has_no_kernel", _FX_STATIC, "floor_divide"),
    Trigger("reference_conv_ignores_padding_mode", _FX_STATIC, "conv?d_reflect*"),
    Trigger("fx_scalar_ops_break_reduce_range", "*", "scalars_between_conv2d"),
    Trigger("fixed_qparams_break_reduce_range", "*", "sigmoid_between_conv2d"),
    Trigger("fx_dynamic_onednn_full_range", "fx_dynamic", "f_linear*"),
    Trigger("jit_folds_bn_into_shared_conv", _SCRIPT_STATIC, "called_twice_once_with_bn_conv2d"),
    Trigger("jit_traced_shared_bn", "script_traced", "bn_shared_conv2d"),
    Trigger("jit_stack_clips_to_first_input", _SCRIPT_STATIC, "stack"),
    Trigger("jit_interpolate_runs_every_branch", "script_static", "interpolate_nearest"),
    Trigger("conv_padding_same", "*", "conv2d_same"),
    Trigger("qnnpack_conv_relu6_model", "*", "*relu6 *hardtanh clamp mobilenet_v2"),
    Trigger("linear_rejects_vector", "*", "linear_on_rank_1"),
    Trigger("onednn_conv_transpose_channels", "*", "conv_transpose2d_unequal_channels"),
    Trigger("qnnpack_stale_output_scale", _SCRIPT_STATIC, "called_twice_once_with_relu_*"),
    Trigger("instance_norm_drops_running_stats", "*", "instance_norm2d_running_stats"),
    Trigger("prelu_positive_side", "fx_* eager_*", "prelu"),
    Trigger("qnnpack_avg_pool_options", "*", "f_avg_pool2d_without_padding"),
    Trigger("qnnpack_conv_transpose3d", _FX_STATIC, "f_conv_transpose3d"),
)


def triggered_by(flow: str, case: str, engine: str) -> list[Defect]:
    """The defects that may explain a failure of this case in this flow."""
    defects = (as_seen_in_a_model(trigger.defect) for trigger in TRIGGERS if trigger.covers(flow, case))
    return [defect for defect in defects if engine in defect.backends]


@cache
def as_seen_in_a_model(defect_id: str) -> Defect:
    """A kernel's record states its wrong result in the words of the operator suites. Here it is noise."""
    (defect,) = (defect for defect in catalog() if defect.id == defect_id)
    if defect not in catalog("kernels"):
        return defect
    others = [symptom for symptom in defect.symptoms if not isinstance(symptom, Wrong)]
    return replace(defect, symptoms=(*NOISE, *others))
