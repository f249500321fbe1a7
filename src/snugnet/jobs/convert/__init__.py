"""Converting a model to another format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from snugnet.consumers.onnx_runtime import NEWEST_OPSET
from snugnet.data import PerChannel, Preprocessing, Source
from snugnet.errors import InputError
from snugnet.files import PathLike
from snugnet.formats.read_back import read_back
from snugnet.ir import Format, Graph, Model, Quant, TensorType, Value
from snugnet.ir.ops import MatMul
from snugnet.jobs.arguments import preference, require_model
from snugnet.jobs.convert.nibbles import has_four_bit_weights, pack_weights
from snugnet.jobs.convert.preparation import make_portable, prepared
from snugnet.jobs.convert.sizes import InputShapes
from snugnet.jobs.convert.smaller import measure_within_limits
from snugnet.jobs.convert.stages import run_stages, use_opset
from snugnet.jobs.convert.streams import calibrate_stream
from snugnet.jobs.convert.summary import ConversionSummary, Converted, End
from snugnet.jobs.cutting import Outputs, with_outputs
from snugnet.jobs.optimize import check_input, optimize
from snugnet.quantizer import Settings
from snugnet.targets import TargetLike, find_target
from snugnet.targets.compilers import compiler_for
from snugnet.targets.ethos_u.boards import tuned_on_board
from snugnet.targets.fitting import Fitting
from snugnet.targets.placement import refusal
from snugnet.targets.target import Target
from snugnet.verification.rewrites import verify_rewrite

__all__ = ["ConversionSummary", "Converted", "convert"]

_PERCENTILE = 99.99
_OLDEST_OPSET = 7


def convert(
    model: Model,
    *,
    outputs: Outputs = None,
    format: str | None = None,
    keep_io_layout: bool = False,
    input_shape: InputShapes | None = None,
    calibration: Source | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str = "bilinear",
    sample_rate: int | None = None,
    ranges: str = "auto",
    percentile: float = _PERCENTILE,
    keep_float: str | Sequence[str] = (),
    precision: str = "int8",
    weight_bits: int = 8,
    min_snr: float | None = None,
    target: TargetLike = "cpu",
    prefer: str = "speed",
    tune: bool = False,
    quantized_io: bool = False,
    align_channels: bool = False,
    require_npu: bool = False,
    approximate: bool = False,
    input: Source | None = None,
    vela_config: PathLike | None = None,
    system_config: str | None = None,
    memory_mode: str | None = None,
    opset: int | None = None,
) -> Converted:
    """Convert to `format`, "tflite" or "onnx", verify the outcome and optimise it. `model` stays as it is.

    The default is "tflite", or "onnx" for a TFLite model. A model that becomes TFLite takes and gives its images
    channels-last, unless `keep_io_layout`. `input_shape` fixes open sizes: one shape, or shapes by the inputs' names.
    `opset` is that of an ONNX result. `outputs` ends the model early, as in `optimize`.

    With `calibration`, sample inputs in the model's own layout, a float model is quantised first. `mean` to
    `interpolation` prepare images, as in `run`. `ranges` is "minmax", "percentile", "mse", or "auto" for whichever
    leaves the least noise in the outputs. The layers that `keep_float` names, with wildcards, are not quantised.
    `precision` is "int8", "int16" or "mixed" for the activations, and `weight_bits` is 8 or 4. If a part of an output
    has a signal-to-noise ratio below `min_snr`, in dB, VerificationError is raised. "mixed" aims for that ratio.

    `target` and the options after it are those of `optimize`. Raises VerificationError, and returns nothing, if the
    result differs from the model by more than the formats' rounding.
    """
    require_model(model, "convert")
    model = with_outputs(model, outputs)
    if format not in (None, "tflite", "onnx"):
        raise InputError(f"format must be 'tflite' or 'onnx', not {format!r}")
    wanted = cast(Format, format or ("onnx" if model.format == "tflite" else "tflite"))
    # A mistake in these must not wait for a long calibration to show.
    target = tuned_on_board(find_target(target), tune, vela_config, system_config, memory_mode)
    fitting = Fitting(target, preference(prefer) == "memory", tune, align_channels, require_npu)
    fitting.check_format(Model(Graph(), wanted))
    _check_opset(opset, wanted)
    check_input(input, approximate)
    source = model.format
    model, float_reasons = prepared(
        model, wanted, input_shape, calibrates=calibration is not None, changes_opset=opset is not None
    )

    quantization, preprocessing = None, Preprocessing(mean, std, resize, crop, interpolation, sample_rate)
    if calibration is not None:
        names = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float)
        settings = Settings(
            preprocessing,
            ranges,
            percentile,
            names,
            precision,
            weight_bits,
            min_snr,
            quantized_io,
            _takes_wide_products(fitting.target),
        )
        model, quantization = calibrate_stream(model, calibration, wanted, settings)
    elif (preprocessing.is_stated and input is None) or (ranges, percentile) != ("auto", _PERCENTILE) or keep_float:
        raise InputError("mean, std, resize, crop, ranges, percentile and keep_float need calibration data")
    elif (precision, weight_bits, min_snr) != ("int8", 8, None):
        raise InputError("precision, weight_bits and min_snr need calibration data")
    has_nibbles = weight_bits == 4 or (wanted != source and has_four_bit_weights(model.graph))

    measurement, turned, first_states = None, set[str](), []
    if wanted != model.format:
        first_states = make_portable(model.graph)
        run = partial(
            run_stages,
            format=wanted,
            turn_interface=not keep_io_layout,
            opset=opset,
            calibrated=quantization is not None,
        )
        stages = run(model.graph)
        model, turned, float_reasons = stages.result, set(stages.orders), [*stages.float_reasons, *float_reasons]
        measurement = measure_within_limits(stages, run)
        del stages
    elif opset is not None:
        original, model = model, model.copy()
        use_opset(model, opset)
        # This gives the reason, if the opset lacks an operator.
        read_back(model)
        verify_rewrite(original, model)

    optimized = optimize(
        model,
        target=fitting.target,
        prefer=prefer,
        tune=tune,
        quantized_io=quantized_io,
        align_channels=align_channels,
        require_npu=require_npu,
        approximate=approximate,
        input=input,
        **({} if input is None else vars(preprocessing)),
    )
    result = optimized.model
    if has_nibbles and compiler_for(fitting.target).takes_packed_weights:
        pack_weights(result, opset)
    operators = dict(Counter(op.kind for op in result.graph).most_common())
    ends = End.all_of(result, turned, first_states)
    return Converted(
        result,
        ConversionSummary(
            source, wanted, ends, operators, tuple(float_reasons), measurement, optimized.report, quantization
        ),
    )


def _takes_wide_products(target: Target) -> bool:
    factor = Value("factor", TensorType(np.dtype(np.int16), (1, 8, 8), Quant.of(1)))
    Graph().emit(product := MatMul([factor, factor]))
    return not target.has_npu or refusal(product, target) is None


def _check_opset(opset: int | None, format: Format) -> None:
    if opset is not None and format != "onnx":
        raise InputError("an opset applies only to an ONNX result")
    if opset is not None and not (isinstance(opset, int) and _OLDEST_OPSET <= opset <= NEWEST_OPSET):
        raise InputError(f"the opset must be from {_OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
