"""Post-training quantisation: from a float graph and sample inputs to an integer graph of the same layout."""

from __future__ import annotations

from itertools import chain, islice
from warnings import warn

import numpy as np

from snugnet.data import Sample, Source, read_samples
from snugnet.errors import VerificationError
from snugnet.ir import Format, Graph, Model, Op, validate
from snugnet.passes.legalise.portable import make_portable
from snugnet.passes.spelling.tflite import FOR_CHIPS, TO_TFLITE
from snugnet.quantizer import advice
from snugnet.quantizer.equalise import equalise
from snugnet.quantizer.float_form import to_float_form
from snugnet.quantizer.front import front_operators
from snugnet.quantizer.functions import spell_other_powers, use_portable_functions
from snugnet.quantizer.linear_attention import divide_before_products
from snugnet.quantizer.noise import Fidelity, layer_noise
from snugnet.quantizer.parts import Join, output_parts
from snugnet.quantizer.recurrence import quantise_recurrences, recurrent_operators
from snugnet.quantizer.roots import use_inverse_roots
from snugnet.quantizer.running import Runner
from snugnet.quantizer.search import Search, better
from snugnet.quantizer.selection import around_norms, flat_softmaxes, named_operators, stays_float, tail_operators
from snugnet.quantizer.settings import Settings
from snugnet.quantizer.smoothing import smooth, spread_outputs
from snugnet.quantizer.statistics import Run, checked, observe
from snugnet.quantizer.summary import QuantizationSummary, RaisedLayer
from snugnet.quantizer.twin import TwinMaker
from snugnet.quantizer.weights import four_bit_layers

__all__ = ["QuantizationSummary", "Settings", "calibrate"]

_TO_PREPARE = 8
"""How many samples decide the graph's form, which must be known before any range is measured."""


def calibrate(model: Model, data: Source, format: Format, settings: Settings) -> tuple[Model, QuantizationSummary]:
    """An integer model with the float model's inputs, outputs and format, whose parameters suit `format`."""
    model = model.copy()
    graph = model.graph
    graph.freeze_defaults()
    original = graph.copy()
    has_masks = to_float_form(graph, format if format == model.format else "torch")
    samples = checked(graph, read_samples(data, graph.inputs, settings.preprocessing))
    first = [Sample(each.origin, [array.copy() for array in each.arrays]) for each in islice(samples, _TO_PREPARE)]
    kept, wide, warnings = _prepare(graph, first, format, settings)
    recurrent = recurrent_operators(graph, named_operators(graph, settings.keep_float))
    kept |= recurrent
    thorough = settings.precision != "int8" or settings.weight_bits == 4
    statistics = observe(graph, chain(first, samples), len(first), thorough)
    if has_masks or wide or any(op.kind in ("norm", "mat_mul") for op in graph):
        # Masks, divisors and functions have been given bounds, whose cost must count as noise.
        statistics.held = _run_again(original, statistics.held)
    if format == "tflite":
        wide |= flat_softmaxes(graph, statistics)
    for join in (Join.of(graph, output) for output in graph.outputs):
        if join.is_uneven(statistics) and not settings.quantized_io:
            kept.update(join.copies)
        elif join.is_uneven(statistics) and settings.precision == "int8":
            warnings.append(advice.shared_scale(join.output.name))

    end_bits = (8 if settings.precision == "int8" else 16) if settings.quantized_io else None
    maker = TwinMaker(graph, statistics, four_bit_layers(graph) if settings.weight_bits == 4 else set(), end_bits)
    search = Search(maker, output_parts(graph, statistics), settings)
    best, raised = search.best_ranges(kept, wide), tuple[RaisedLayer, ...]()
    # An ONNX runtime has floats, and one scale seldom suits all that a detector's tail puts together.
    if format == "onnx" and not settings.quantized_io and (tail := tail_operators(graph) - kept):
        best = better(best, search.attempt(best.method, kept | tail, best.wide))
    if settings.precision == "mixed":
        best, raised = search.mixed(best)

    layers, fidelity = layer_noise(best.twin, statistics), best.fidelity
    result = quantise_recurrences(best.twin.graph, recurrent, [run.inputs for run in statistics.held], format)
    if recurrent:
        fidelity = Fidelity.of(result, statistics.held, search.parts)
    if settings.min_snr is not None and (problem := advice.shortfall(fidelity, settings.min_snr, layers, settings)):
        raise VerificationError(". Also, ".join([f"nothing is written, as {problem}", *warnings]))
    if settings.min_snr is None and (problem := advice.shortfall(fidelity, advice.POOR_DB, layers, settings)):
        warnings.append(f"the quantised model is poor: {problem}")
    summary = QuantizationSummary(
        samples=statistics.count,
        measured_samples=len(statistics.held),
        ranges=best.method,
        layers=layers,
        output_snr_db={part.name: db for part, db in fidelity.part_db.items() if part.cells is None},
        same_top_class=fidelity.same_top_class,
        float_operators=stays_float(graph, best.twin.widths | dict.fromkeys(recurrent, 16)),
        precision=settings.precision,
        weight_bits=settings.weight_bits,
        part_snr_db={part.name: db for part, db in fidelity.part_db.items() if part.cells is not None},
        raised=raised,
        warnings=tuple(warnings),
    )
    for line in warnings:
        warn(line, stacklevel=2)
    model.graph = result
    if model.format == format:
        _fit_own_format(model)
    validate(model.graph)
    return model, summary


def _prepare(
    graph: Graph, samples: list[Sample], format: Format, settings: Settings
) -> tuple[set[Op], set[Op], list[str]]:
    """Rewrite the float graph. Gives the operators that stay in float, those that take 16 bits, and warnings."""
    front, warnings = front_operators(graph, samples), []
    equalise(graph, samples)
    wide = smooth(graph, samples) | around_norms(graph) | divide_before_products(graph)
    kept = set() if settings.quantized_io else front | spread_outputs(graph, samples)
    kept |= named_operators(graph, settings.keep_float)
    if settings.quantized_io and front:
        wide |= front
        warnings += [advice.FRONT_IN_8_BITS] * (settings.precision == "int8")
    if format == "onnx" and any(op.macs() for op in graph):
        # Its runtimes are quicker in float than in 16 bits. A model without layers would have nothing else to quantise.
        return kept | wide.difference(front), wide & front, warnings
    wide |= use_inverse_roots(graph, samples, kept)
    if format == "tflite":
        kept |= spell_other_powers(graph)
        wide |= use_portable_functions(graph, samples, kept, float_ends=not settings.quantized_io)
    return kept, wide, warnings


def _run_again(graph: Graph, runs: list[Run]) -> list[Run]:
    runner = Runner(graph, runs=len(runs))
    results = (runner(run.inputs) for run in runs)
    return [
        Run(run.inputs, [np.array(each[v]) for v in graph.outputs]) for run, each in zip(runs, results, strict=True)
    ]


def _fit_own_format(model: Model) -> None:
    """Do what a conversion would. A model that keeps its format keeps its metadata and its signatures."""
    if model.format == "tflite":
        FOR_CHIPS.run(model.graph)
        make_portable(model, TO_TFLITE.run(model.graph))
    else:
        from snugnet.formats.onnx.opsets import allow_per_channel_scales
        from snugnet.passes.spelling.onnx import TO_ONNX

        allow_per_channel_scales(model)
        TO_ONNX.run(model.graph)
