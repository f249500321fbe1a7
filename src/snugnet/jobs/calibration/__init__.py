"""Post-training quantisation: from a float graph and sample inputs to an int8 graph of the same layout."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.errors import InputError
from snugnet.ir import Format, Graph, Model, Op, validate
from snugnet.jobs.calibration.int8 import Int8Graph, to_int8
from snugnet.jobs.calibration.noise import layer_noise, output_snr
from snugnet.jobs.calibration.prepare import prepare
from snugnet.jobs.calibration.ranges import METHODS, RangeChooser
from snugnet.jobs.calibration.selection import int8_operators, named_operators, stays_float, tail_operators
from snugnet.jobs.calibration.sharing import choose_parameters
from snugnet.jobs.calibration.statistics import Statistics, observe
from snugnet.jobs.calibration.summary import QuantizationSummary
from snugnet.jobs.data import Normalisation, Source, read_samples

__all__ = ["QuantizationSummary", "Settings", "calibrate"]

_WORTH_A_FLOAT_TAIL_DB = 1.0


@dataclass(frozen=True)
class Settings:
    """See `snugnet.quantize`."""

    normalisation: Normalisation
    ranges: str
    percentile: float
    keep_float: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.ranges not in ("auto", *METHODS):
            raise InputError(f"ranges must be one of auto, {', '.join(METHODS)}, not {self.ranges!r}")
        if not isinstance(self.percentile, int | float) or not 50 < self.percentile <= 100:
            raise InputError(f"percentile must be above 50 and at most 100, not {self.percentile!r}")


@dataclass(frozen=True)
class _Candidate:
    method: str
    int8: Int8Graph
    snr_db: float


def calibrate(model: Model, data: Source, format: Format, settings: Settings) -> tuple[Model, QuantizationSummary]:
    """An int8 model with the float model's inputs, outputs and format, whose parameters suit `format`."""
    model = model.copy()
    graph = model.graph
    graph.freeze_defaults()
    prepare(graph, format if format == model.format else "torch")
    kept = named_operators(graph, settings.keep_float)
    statistics = observe(graph, read_samples(data, graph.inputs, settings.normalisation))

    methods = METHODS if settings.ranges == "auto" else (settings.ranges,)
    candidates = _try(graph, statistics, kept, [RangeChooser(method, settings.percentile) for method in methods])
    best = max(candidates, key=lambda candidate: candidate.snr_db)
    # An ONNX runtime has floats, and one scale seldom suits all that a detector's tail puts together.
    if format == "onnx" and (tail := tail_operators(graph) - kept):
        (other,) = _try(graph, statistics, kept | tail, [RangeChooser(best.method, settings.percentile)])
        best = other if other.snr_db > best.snr_db + _WORTH_A_FLOAT_TAIL_DB else best

    layers, outputs = layer_noise(graph, best.int8, statistics.held)
    floats = stays_float(graph, best.int8.operators)
    summary = QuantizationSummary(statistics.count, len(statistics.held), best.method, layers, outputs, floats)
    model.graph = best.int8.graph
    if model.format == format:
        _fit_own_format(model)
    validate(model.graph)
    return model, summary


def _fit_own_format(model: Model) -> None:
    """Do what a conversion would. A model that keeps its format keeps its metadata and its signatures."""
    if model.format == "tflite":
        from snugnet.passes.lowering.tflite import lower_to_tflite

        lower_to_tflite(model.graph)
    else:
        from snugnet.formats.onnx.opsets import allow_per_channel_scales
        from snugnet.passes.lowering.onnx import lower_to_onnx

        allow_per_channel_scales(model)
        lower_to_onnx(model.graph)


def _try(graph: Graph, statistics: Statistics, kept: set[Op], choosers: list[RangeChooser]) -> list[_Candidate]:
    operators = int8_operators(graph, kept)
    built = [
        to_int8(graph, operators, choose_parameters(graph, operators, statistics, chooser), statistics)
        for chooser in choosers
    ]
    return [
        _Candidate(chooser.method, int8, output_snr(int8.graph, statistics))
        for chooser, int8 in zip(choosers, built, strict=True)
    ]
