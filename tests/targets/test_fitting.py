"""`optimize` and `report` for the built-in targets, without Vela."""

import json

import numpy as np
import pytest
from support import oracles
from support.awkward import LAYERS, awkward_model
from support.cli import refusal, snugnet_cli, succeeds
from support.equivalence import kinds, noise_for

import snugnet
from snugnet.errors import InputError, UnsupportedError, VerificationError
from snugnet.formats import to_bytes
from snugnet.ir import Model, ops
from snugnet.ir.text import parse
from snugnet.targets.partition import partition

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def model_of(text):
    """Through a file, so that it is a model as a user has it."""
    return snugnet.load(to_bytes(Model(parse(text), "tflite")))


def run(model, inputs):
    return oracles.tflite(to_bytes(model))(inputs)


@pytest.mark.parametrize("target", [U55, U85, "neutron-c"])
@pytest.mark.parametrize("pool", ["average_pool", "max_pool"])
@pytest.mark.parametrize(("size", "window"), [("8,8", "8,8"), ("25,5", "25,5"), ("9,8", "7,7")])
def test_a_pool_that_fits_once_is_partitioned_and_gets_stride_1(target, pool, size, window):
    model = model_of(f"""
        x = input : i8[1,{size},4] q(0.5, -3)
        y = {pool} x window=({window}) strides=({window})
        return y
    """)
    result = snugnet.optimize(model, target=target).model

    for each in (model, result):
        delegation = snugnet.report(each, target=target).delegation
        assert (delegation.subgraphs, delegation.not_delegated) == (1, 0)
    (fitted,) = (op for op in snugnet.load(to_bytes(result)).graph if isinstance(op, ops.Pool))
    assert (fitted.kind, fitted.strides) == (pool, (1, 1))
    inputs = noise_for(model.graph)
    np.testing.assert_array_equal(run(result, inputs), run(model, inputs))


def test_subgraphs_are_as_few_as_possible_and_have_no_cycle():
    graph = parse("""
        x = input : f32[4]
        a = relu x
        side = abs x
        b = sin a
        c = add a b
        d = add c side
        e = cos x
        f = neg e
        return d, f
    """)
    on_npu = {op for op in graph if op.kind not in ("sin", "cos")}

    assert [[op.output.name for op in part] for part in partition(graph, on_npu)] == [["a", "side", "f"], ["c", "d"]]


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.__name__)
def test_awkward_layers_end_up_whole_and_exact(layer, target):
    for seed in (20, 21):
        model = snugnet.load(awkward_model(layer, seed))
        result = snugnet.optimize(model, target=target, require_npu=True)

        inputs = noise_for(model.graph)
        np.testing.assert_array_equal(run(result.model, inputs), run(model, inputs))
        assert not result.report.npu.warnings


CONV = """
    x = input : i8[1,32,32,{channels}] q(0.5, -3)
    w = const random(seed=1) : i8[16,7,7,{depth}] q(0.01, 0)
    {before}
    y = conv {source} w strides=(4,4) groups={groups} : q(8.0, 2)
    return y
"""
PADDED_CONV = CONV.format(
    channels=3, depth=3, groups=1, source="p", before="p = pad x widths=((0,0),(3,3),(3,3),(0,0)) fill=-3"
)
SPACE_TO_BATCH = """
    x = input : i8[1,8,8,2] q(0.5, {zero_point})
    w = const random(seed=1) : i8[2,3,3,2] q(0.01, 0)
    phases = space_to_batch x blocks=(2,2) padding=(({pads}),({pads}))
    z = conv phases w : q(2.0, 0)
    y = batch_to_space z blocks=(2,2) crops=((0,0),(0,0))
    return y
"""
BATCH_RESIZE = """
    x = input : i8[2,4,4,6] q(0.5, -3)
    y = resize x mode={mode} sizes=(8,8)
    return y
"""
FLOAT_HARD_SWISH = """
    x = input : i8[1,4,4,6] q(0.03125, 0)
    a = dequantize x : f32
    b = hard_swish a
    y = quantize b : i8 q(0.03125, -100)
    return y
"""
MIRROR = """
    x = input : i8[1,4,4,6] q(0.5, -3)
    y = pad x widths=((0,0),(1,1),(0,0),(2,1)) mode=reflect
    return y
"""


@pytest.mark.parametrize(
    ("text", "target", "warning"),
    [
        (PADDED_CONV, U55, "Vela crashes on a pad before a convolution"),
        (CONV.format(channels=4, depth=2, groups=2, source="x", before=""), U55, "Vela crashes on a grouped"),
        (SPACE_TO_BATCH.format(zero_point=0, pads="4,0"), U85, "ignores the pads of the space-to-batch"),
        (SPACE_TO_BATCH.format(zero_point=5, pads="2,2"), "cpu", "TFLite Micro fills its padding with 0"),
        (BATCH_RESIZE.format(mode="linear"), U55, "Vela crashes on a resize of more than one image"),
        (BATCH_RESIZE.format(mode="nearest"), U55, "Vela crashes on a resize of more than one image"),
        (FLOAT_HARD_SWISH, U85, "Vela refuses the whole model, because this hard swish"),
        (MIRROR, U85, "wrong code, with no warning, for a mirror pad"),
    ],
)
def test_the_report_warns_of_what_optimize_steers_round(text, target, warning):
    model = model_of(text)

    (found,) = snugnet.report(model, target=target).warnings
    assert warning in found
    assert snugnet.report(snugnet.optimize(model, target=target).model, target=target).warnings == ()


def test_a_fused_activation_keeps_vela_from_making_a_dilation():
    text = SPACE_TO_BATCH.format(zero_point=0, pads="2,2").replace("phases w", "phases w activation=relu")

    assert [op.placement for op in snugnet.report(model_of(text), target=U55).operators] == ["cpu", "npu", "cpu"]


def test_what_vela_gets_right_has_no_warning():
    assert snugnet.report(model_of(PADDED_CONV), target=U85).warnings == ()
    assert snugnet.report(model_of(SPACE_TO_BATCH.format(zero_point=0, pads="2,2")), target=U55).warnings == ()


FLOAT_ENDS = """
    image = input : f32[1,6,6,3]
    x = quantize image : i8 q(0.02, -3)
    w = const random(seed=1) : i8[4,3,3,8] q(0.01, 0)
    wide = pad x widths=((0,0),(0,0),(0,0),(0,5)) fill=-3
    y = conv wide w padding=same_upper : q(0.25, 2)
    scores = dequantize y : f32
    return scores
"""


def test_quantized_io_changes_the_interface_and_says_how():
    model = model_of(FLOAT_ENDS)
    result = snugnet.optimize(model, target="neutron-c", quantized_io=True, require_npu=True)

    graph = snugnet.load(to_bytes(result.model)).graph
    assert kinds(graph) == ["conv"] and [value.name for value in (*graph.inputs, *graph.outputs)] == ["image", "scores"]
    first, last = result.report.ends.changed
    assert "input 'image': int8, scale 0.02, zero point -3" in str(result.report)
    stored = np.random.default_rng(0).integers(-128, 128, (1, 6, 6, 3), np.int8)
    (expected,) = run(model, [np.float32(first.scale) * (stored.astype(np.float32) - first.zero_point)])
    (actual,) = run(result.model, [stored])
    np.testing.assert_array_equal((actual.astype(np.float32) - last.zero_point) * np.float32(last.scale), expected)
    assert model.graph.inputs[0].dtype == np.float32


def test_an_end_with_a_float_operator_stays_float():
    model = model_of(FLOAT_ENDS.replace("return scores", "z = sin scores\nreturn z"))

    assert snugnet.optimize(model, quantized_io=True).report.ends.still_float == ("z",)


def test_neutron_drops_a_channel_pad_counts_its_cost_and_adds_it_on_request():
    model = model_of(FLOAT_ENDS)
    lean = snugnet.optimize(model, target="neutron-c").model
    aligned = snugnet.optimize(lean, target="neutron-c", align_channels=True).model

    report = snugnet.report(lean, target="neutron-c")
    assert [(op.type, op.placement) for op in report.operators] == [
        ("QUANTIZE", "cpu"), ("CONV_2D", "npu"), ("DEQUANTIZE", "cpu"),
    ]  # fmt: skip
    assert report.wasted_macs == 6 * 6 * 4 * 3 * 3 * 5 and "not measured" in str(report)
    assert aligned.graph.ops[2].filter_shape[-1] == 8 and snugnet.report(aligned, target="neutron-c").wasted_macs == 0
    inputs = noise_for(model.graph)
    np.testing.assert_array_equal(run(aligned, inputs), run(model, inputs))


def test_neutron_leaves_a_lone_reshape_on_the_cpu():
    model = model_of("x = input : i8[1,6] q(0.5, 0)\ny = reshape x shape=(2,3)\nreturn y")

    assert snugnet.report(model, target="neutron-c").operators[0].placement == "cpu"


@pytest.mark.parametrize(
    "line", ["y = quantize x : i8 q(0.037, 11)", "y = pad x widths=((0,0),(2,1),(1,3),(0,0)) mode=symmetric"]
)
def test_neutron_gets_a_rescale_and_a_symmetric_pad_in_other_operators(line):
    model = model_of(f"x = input : i8[1,8,8,4] q(0.023, -3)\n{line}\nreturn y")
    result = snugnet.optimize(model, target="neutron-c", require_npu=True).model

    every_value = [np.arange(-128, 128, dtype=np.int8).reshape(1, 8, 8, 4)]
    np.testing.assert_array_equal(run(result, every_value), run(model, every_value))


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize(
    "ranges", ["(0,8,1),(0,8,1),(1,6,2)", "(1,8,3),(7,-99,-1),(0,6,1)", "(7,0,-2),(3,4,5),(5,-99,-1)"]
)
def test_a_slice_with_any_steps_ends_up_whole(ranges, target):
    model = model_of(f"x = input : i8[1,8,8,6] q(0.5, -3)\ny = slice x ranges=((0,1,1),{ranges})\nreturn y")
    result = snugnet.optimize(model, target=target, require_npu=True).model

    inputs = noise_for(model.graph)
    np.testing.assert_array_equal(run(result, inputs), run(model, inputs))


def test_growing_a_kernel_is_not_advised_for_vela():
    model = model_of(PADDED_CONV.replace("strides=(4,4)", "strides=(2,2)"))

    assert "--prefer memory" in str(snugnet.optimize(model).report)
    assert "--prefer memory" not in str(snugnet.optimize(model, target=U55).report)


def test_a_gain_within_the_estimates_error_is_not_taken():
    model = model_of("""
        x = input : i8[1,12,12,4] q(0.5, -3)
        u = const random(seed=1) : i8[24,1,1,4] q(0.01, 0)
        w = const random(seed=2) : i8[12,3,3,8] q(0.01, 0)
        v = const random(seed=3) : i8[16,1,1,12] q(0.01, 0)
        a = conv x u : q(1.0, 2)
        b = conv a w groups=3 padding=same_upper activation=relu : q(8.0, -128)
        y = conv b v : q(8.0, 2)
        return y
    """)

    # As one dense convolution it is estimated 4% faster, and Vela finds it 6% slower.
    assert not snugnet.optimize(model, target=U55).report.rewrites


def test_prefer_memory_never_needs_more_sram():
    model = model_of(PADDED_CONV)
    fast, lean = (snugnet.optimize(model, target=U55, prefer=prefer).report.npu.after for prefer in ("speed", "memory"))

    assert lean.sram_bytes <= fast.sram_bytes and fast.cycles <= lean.cycles and lean.compiler_faults == 0


def test_require_npu_exits_with_1_and_writes_nothing(tmp_path):
    source, result = tmp_path / "in.tflite", tmp_path / "out.tflite"
    snugnet.save(model_of(FLOAT_ENDS), source)

    assert "2 operators stay on the CPU" in refusal(
        "optimize", source, "-o", result, "--target", U55, "--require-npu", status=1
    )
    assert not result.exists()
    outcome = snugnet_cli("report", source, "--target", U55, "--require-npu", "--json")
    assert outcome.status == 1
    assert json.loads(outcome.out)["delegation"] == {"subgraphs": 1, "delegated": 2, "not_delegated": 2}
    summary = succeeds("optimize", source, "-o", result, "--target", U55, "--require-npu", "--quantized-io", "--json")
    assert json.loads(summary)["npu"]["after"]["not_delegated"] == 0
    assert "within the NPU's limits" in succeeds("report", result, "--target", U55, "--require-npu")


def test_a_crash_of_vela_fails_the_requirement():
    with pytest.raises(VerificationError, match="Vela crashes"):
        snugnet.report(model_of(PADDED_CONV), target=U55, require_npu=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": True, "target": "neutron-c"}, "needs an Ethos-U target"),
        ({"align_channels": True}, "needs a target with a channel_alignment"),
        ({"require_npu": True}, "needs a --target that has an NPU"),
        ({"target": 55}, "a target is a name or the path"),
    ],
)
def test_an_option_that_the_target_cannot_honour_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        snugnet.optimize(model_of(MIRROR), **options)


def test_an_onnx_model_is_placed_as_its_quantised_operators_but_must_be_converted():
    graph = parse("""
        image = input : f32[1,2,8,8]
        x = quantize image rounding=float : i8 q(0.5, 0)
        a = dequantize x rounding=float : f32
        b = max_pool a window=(2,2) channels_last=false rounding=float
        y = quantize b rounding=float : i8 q(0.5, 0)
        return y
    """)
    model = snugnet.load(to_bytes(Model(graph, "onnx")))

    report = snugnet.report(model, target=U55)
    assert [(op.type, op.placement) for op in report.operators if op.kind != "identity"] == [
        ("QuantizeLinear", "cpu"), ("DequantizeLinear", "npu"), ("MaxPool", "npu"), ("QuantizeLinear", "npu"),
    ]  # fmt: skip
    with pytest.raises(UnsupportedError, match="snugnet convert"):
        snugnet.optimize(model, target=U55)


def test_the_report_counts_pads_macs_and_memory():
    report = snugnet.report(model_of(FLOAT_ENDS))

    assert [(pad.name, pad.folds) for pad in report.pads] == [("wide", True)]
    assert (report.macs, report.peak_bytes) == (6 * 6 * 4 * 72, 6 * 6 * 4 * 5)
    assert [report.tensors[index].name for index in report.peak_tensors] == ["scores", "y"]
    assert report.delegation.delegated == 0 and report.cycles is None


@pytest.mark.parametrize("line", ["reduce_max x axes=(1,2)", "reduce_min x axes=(3)", "neg x"])
def test_neutron_takes_extremes_and_negation(line):
    model = model_of(f"x = input : i8[1,8,8,4] q(0.023, -3)\ny = {line}\nreturn y")

    assert snugnet.report(model, target="neutron-c").operators[0].placement == "npu"
