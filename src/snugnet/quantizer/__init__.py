"""Post-training quantisation: from a float graph and sample inputs to an int8 graph of the same layout."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice

from snugnet.data import Preprocessing, Sample, Source, read_samples
from snugnet.errors import InputError
from snugnet.ir import Format, Model, Op, validate
from snugnet.passes.spelling.tflite import TO_TFLITE
from snugnet.quantizer.equalise import equalise
from snugnet.quantizer.float_form import to_float_form
from snugnet.quantizer.int8 import Int8Graph, to_int8
from snugnet.quantizer.noise import Fidelity, layer_noise
from snugnet.quantizer.ranges import METHODS, RangeChooser
from snugnet.quantizer.selection import int8_operators, named_operators, stays_float, tail_operators
from snugnet.quantizer.sharing import choose_parameters
from snugnet.quantizer.softmax import even_softmaxes
from snugnet.quantizer.statistics import observe
from snugnet.quantizer.summary import QuantizationSummary

__all__ = ["QuantizationSummary", "Settings", "calibrate"]

_TO_EQUALISE = 8
"""How many samples set the channels' gains, which must be known before any range is measured."""
_CLEAR_GAIN_DB = 0.4


@dataclass(frozen=True)
class Settings:
    """See `snugnet.quantize`."""

    preprocessing: Preprocessing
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
    fidelity: Fidelity


def _better(plain: _Candidate, other: _Candidate) -> _Candidate:
    """Clipping and float operators have costs that a few samples do not show, so `other` must win clearly."""
    ours, theirs = plain.fidelity, other.fidelity
    wins = (theirs.same_top_class or 0, theirs.mean_db) > (ours.same_top_class or 0, ours.mean_db + _CLEAR_GAIN_DB)
    return other if wins else plain


def calibrate(model: Model, data: Source, format: Format, settings: Settings) -> tuple[Model, QuantizationSummary]:
    """An int8 model with the float model's inputs, outputs and format, whose parameters suit `format`."""
    model = model.copy()
    graph = model.graph
    graph.freeze_defaults()
    to_float_form(graph, format if format == model.format else "torch")
    kept = named_operators(graph, settings.keep_float)
    samples = read_samples(data, graph.inputs, settings.preprocessing)
    first = [Sample(each.origin, [array.copy() for array in each.arrays]) for each in islice(samples, _TO_EQUALISE)]
    equalise(graph, first)
    statistics = observe(graph, chain(first, samples))
    if format == "tflite":
        kept |= even_softmaxes(graph, statistics.held)

    def attempt(method: str, kept_float: set[Op]) -> _Candidate:
        operators, chooser = int8_operators(graph, kept_float), RangeChooser(method, settings.percentile)
        int8 = to_int8(graph, operators, choose_parameters(graph, operators, statistics, chooser), statistics)
        return _Candidate(method, int8, Fidelity.of(int8.graph, statistics.held))

    methods = METHODS if settings.ranges == "auto" else (settings.ranges,)
    best = reduce(_better, (attempt(method, kept) for method in methods))
    # An ONNX runtime has floats, and one scale seldom suits all that a detector's tail puts together.
    if format == "onnx" and (tail := tail_operators(graph) - kept):
        best = _better(best, attempt(best.method, kept | tail))

    summary = QuantizationSummary(
        samples=statistics.count,
        measured_samples=len(statistics.held),
        ranges=best.method,
        layers=layer_noise(graph, best.int8, statistics.held),
        output_snr_db={value.name: db for value, db in zip(graph.outputs, best.fidelity.output_db, strict=True)},
        same_top_class=best.fidelity.same_top_class,
        float_operators=stays_float(graph, best.int8.operators),
    )
    model.graph = best.int8.graph
    if model.format == format:
        _fit_own_format(model)
    validate(model.graph)
    return model, summary


def _fit_own_format(model: Model) -> None:
    """Do what a conversion would. A model that keeps its format keeps its metadata and its signatures."""
    if model.format == "tflite":
        TO_TFLITE.run(model.graph)
    else:
        from snugnet.formats.onnx.opsets import allow_per_channel_scales
        from snugnet.passes.spelling.onnx import TO_ONNX

        allow_per_channel_scales(model)
        TO_ONNX.run(model.graph)
