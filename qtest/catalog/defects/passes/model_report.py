"""Known defects of the FX model report."""

from collections import OrderedDict
from unittest import mock

import torch
from torch import nn

from qtest.defects import Raises, Wrong, defect
from qtest.defects.tensors import assert_holds, counting


@defect(
    op="ModelReportVisualizer.generate_filtered_tables",
    condition="The reported layers differ in their number of input channels.",
    symptom=(
        Raises("IndexError: (index . is out of bounds|list index out of range)"),
        Wrong("rows", instead="each layer gets as many rows as the last"),
    ),
    workaround="Ask for one layer at a time, with `module_fqn_filter`.",
)
def model_report_channel_table(trigger: bool, workaround: bool = False) -> None:
    """The channel table gives every layer the last one's channel count, so it raises or drops rows."""
    from torch.ao.quantization.fx._model_report.model_report_visualizer import ModelReportVisualizer

    reports = OrderedDict(first={"max": torch.ones(3)}, second={"max": torch.ones(4 if trigger else 3)})
    tables = ModelReportVisualizer(reports).generate_filtered_tables
    filters = list(reports) if workaround else [""]
    rows = sum(len(tables(module_fqn_filter=name)["channel_level_info"][1]) for name in filters)
    channels = sum(len(report["max"]) for report in reports.values())
    assert rows == channels, f"got {rows} rows, expected {channels}"


@defect(
    op="ModelReportVisualizer.generate_plot_visualization",
    condition="The plotted feature has a value for each channel.",
    symptom=(
        Wrong("^got|^expected call not found", instead="it plots each channel's average over the layers"),
        Raises("IndexError: list index out of range"),
    ),
    workaround="Plot the rows of `generate_filtered_tables` yourself.",
)
def model_report_plot_averages(trigger: bool, workaround: bool = False) -> None:
    """The plot of each layer's average over channels shows each channel's average over layers."""
    from torch.ao.quantization.fx._model_report import model_report_visualizer as module

    reports = OrderedDict(first={"max": [1.0, 3.0]}, second={"max": [5.0 if trigger else 3.0, 7.0]})
    visualizer = module.ModelReportVisualizer(reports)
    with mock.patch.multiple(module, create=True, plt=mock.DEFAULT, got_matplotlib=True) as patched:
        visualizer.generate_plot_visualization("max")
    _, averages = patched["plt"].subplot().plot.call_args.args
    if workaround:
        _, rows = visualizer.generate_filtered_tables("max")["channel_level_info"]
        averages = [sum(row[-1] for row in rows if row[1] == layer) / 2 for layer in reports]
    assert_holds(torch.tensor(averages), [2, 6 if trigger else 5])


@defect(
    op="ModelReportObserver",
    condition="`ch_axis` is not 1.",
    symptom=(
        Wrong(
            "^got|Not equal to tolerance", instead="for an axis of 0, it ranks the channels at each position"
        ),
        Raises("IndexError: Dimension out of range"),
    ),
    workaround="Move the channels to dimension 1.",
    control_is_workaround=True,
)
def model_report_percentile_axis(trigger: bool) -> None:
    """The model report's observer takes percentiles across channels instead of within them."""
    from torch.ao.quantization.fx._model_report.model_report_observer import ModelReportObserver

    observer, rows = ModelReportObserver(0 if trigger else 1, comp_percentile=0.0), counting(2, 2) + 1.0
    observer(rows if trigger else rows.T)
    assert_holds(observer.average_percentile_ratio, [2, 1.333])


@defect(
    op="PerChannelDetector",
    condition="The weight is fake-quantized per channel, as in the default QAT qconfigs.",
    symptom=Wrong("per_channel_quantization_used", instead="it reports the layer as per-tensor"),
    workaround="Run the detector with the matching qconfig for post-training quantization.",
    control_is_workaround=True,
)
def model_report_per_channel_qat(trigger: bool) -> None:
    """The per-channel detector drops a factory's arguments, and so takes any fake quantize as per-tensor."""
    from torch.ao import quantization as tq
    from torch.ao.quantization.fx._model_report.detector import PerChannelDetector

    model = nn.Sequential(nn.Linear(1, 1))
    tq.propagate_qconfig_(model, {"": tq.get_default_qat_qconfig() if trigger else tq.get_default_qconfig()})
    _, report = PerChannelDetector("x86").generate_detector_report(model)
    assert report["0"]["per_channel_quantization_used"], "per_channel_quantization_used is False"
