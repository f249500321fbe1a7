"""What an ONNX file keeps through loading, rewriting and saving."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import oracles
from support.onnx_files import checked, normal, onnx_bytes, onnx_model, op_types
from support.shared import model_names, model_path

import snugnet
from snugnet.errors import InputError, UnsupportedError
from snugnet.formats.onnx import read, write
from snugnet.ir import Model, ops
from snugnet.ir.text import parse
from snugnet.reference import evaluate

PADS = np.array([0, 0, 1, 2, 0, 0, 2, 1])
IMAGE = normal(1, 4, 6, 6, seed=1)
WEIGHTS = normal(8, 4, 3, 3)
PADDED_CONV = """
    net (float[1,4,6,6] x) => (float[1,8,7,7] y) <float[1,4,9,9] padded> {
        [pad] padded = Pad (x, pads)
        [conv] y = Conv (padded, w)
    }
"""


def optimised(proto, *runs):
    """The optimised model, which must pass the checker and give the same outputs in ONNX Runtime."""
    data = proto.SerializeToString()
    assert onnx.load_from_string(write(read(data))) == proto
    result = write(snugnet.optimize(read(data)).model)
    before, after = (oracles.onnxruntime(each, optimize=False) for each in (data, result))
    for inputs in runs:
        for found, wanted in zip(after(inputs), before(inputs), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, strict=True)
    return checked(result)


@pytest.mark.parametrize("name", model_names(".onnx"))
def test_corpus_comes_back_as_it_was(name):
    model = pickle.loads(pickle.dumps(snugnet.load(model_path(name)))).copy()
    assert onnx.load_from_string(write(model)) == onnx.load(model_path(name))


def test_a_rewrite_keeps_what_it_does_not_touch():
    proto = onnx_model(PADDED_CONV, ir_version=10, domains=["acme"], pads=PADS, w=WEIGHTS, spare=normal(300))
    proto.doc_string, proto.graph.doc_string, proto.graph.node[1].doc_string = "model", "graph", "node"
    for owner in (proto, proto.graph, proto.graph.node[1], proto.graph.initializer[1]):
        owner.metadata_props.add(key="author", value="é")
    for name in ("padded", "y"):
        proto.graph.quantization_annotation.add(tensor_name=name)

    result = optimised(proto, [IMAGE])

    (conv,) = result.graph.node
    assert (conv.name, conv.doc_string, conv.metadata_props[0].value) == ("conv", "node", "é")
    assert list(result.graph.initializer) == list(proto.graph.initializer[1:])
    assert [note.tensor_name for note in result.graph.quantization_annotation] == ["y"]
    assert not result.graph.value_info
    for each in (proto, result):
        for field in ("node", "initializer", "value_info", "quantization_annotation"):
            each.graph.ClearField(field)
    assert result == proto


def test_constant_nodes_keep_their_places_and_go_with_their_last_reader():
    proto = onnx_model(
        """
        net (float[1,4,6,6] x) => (float[1,8,7,7] y) {
            unread = Constant <value_float = 2.0> ()
            pads = Constant <value_ints = [0, 0, 1, 2, 0, 0, 2, 1]> ()
            padded = Pad (x, pads)
            sums = Conv (padded, w)
            half = Constant <value_float = 0.5> ()
            y = Mul (sums, half)
        }""",
        w=WEIGHTS,
    )
    assert [node.output[0] for node in optimised(proto, [IMAGE]).graph.node] == ["unread", "sums", "half", "y"]


@pytest.mark.parametrize("ir_version", [3, 4])
def test_initializers_that_are_inputs_are_defaults_from_ir_version_4(ir_version):
    text = """
        net (float[8,4,3,3] w, float[1,2,6,6] x) => (float[1,8,7,7] y) {
            padded = Pad <pads = [0, 1, 1, 2, 0, 1, 2, 1]> (x)
            y = Conv (padded, w)
        }"""
    proto = onnx_model(text, opset=8, ir_version=ir_version, w=WEIGHTS)
    graph = read(proto.SerializeToString()).graph
    assert [value.name for value in graph.inputs] == ["x"]
    assert [value.name for value in graph.defaults] == (["w"] if ir_version == 4 else [])

    result = optimised(proto, [normal(1, 2, 6, 6)]).graph
    assert ("Pad" in op_types(result)) == (ir_version == 4)
    assert {entry.name for entry in result.input} == {"x", *(tensor.name for tensor in result.initializer)}


@pytest.mark.parametrize("linear", [True, False])
def test_sparse_initializers_are_constants(linear):
    proto = onnx_model(PADDED_CONV, pads=PADS)
    dense = WEIGHTS * (WEIGHTS > 1)
    cells = np.flatnonzero(dense) if linear else np.argwhere(dense)
    parts = numpy_helper.from_array(dense[dense != 0], "w"), numpy_helper.from_array(cells)
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dense.shape))

    model = read(proto.SerializeToString())
    np.testing.assert_array_equal(model.graph.ops[1].weights.data, dense)
    result = onnx.load_from_string(write(snugnet.optimize(model).model)).graph
    assert (op_types(result), result.sparse_initializer) == (["Conv"], proto.graph.sparse_initializer)


def test_large_tensors_come_back_in_the_field_that_held_them():
    proto = onnx_model("net (float[300] x) => (float[300] y) { y = acme.Mix (x, a, b) }", domains=["acme"])
    proto.graph.initializer.append(helper.make_tensor("a", TensorProto.FLOAT, [300], normal(300)))
    proto.graph.initializer.append(helper.make_tensor("b", TensorProto.BFLOAT16, [900], bytes(1800), raw=True))
    proto.graph.node[0].attribute.append(helper.make_attribute("table", numpy_helper.from_array(normal(400))))
    model = pickle.loads(pickle.dumps(read(proto.SerializeToString())))
    assert onnx.load_from_string(write(model)) == proto
    assert onnx.load_from_string(write(Model(model.graph, "onnx"))).graph == proto.graph


def test_pads_fold_in_nested_branches_with_outer_constants():
    proto = onnx_model(
        """
        net (float[1,4,6,6] x, bool a, bool b) => (float[1,8,7,7] y) {
            same = Identity (x)
            lit = Relu (same)
            y = If (a) <
                else_branch = plain () => (float[1,8,7,7] y1) { p = Pad (x, pads)  y1 = Conv (p, w) },
                then_branch = nested () => (float[1,8,7,7] y2) {
                    y2 = If (b) <
                        then_branch = first () => (float[1,8,7,7] y3) { p = Pad (lit, pads)  y3 = Conv (p, w) },
                        else_branch = second () => (float[1,8,7,7] y4) { p = Pad (same, pads)  y4 = Conv (p, w) }
                    >
                }
            >
        }""",
        pads=PADS,
        w=WEIGHTS,
    )
    result = optimised(proto, *([IMAGE, np.array(a), np.array(b)] for a in (True, False) for b in (True, False)))
    assert " Pad " not in onnx.printer.to_text(result)
    assert [tensor.name for tensor in result.graph.initializer] == ["w"]


def test_a_loop_body_assumes_no_size_for_what_it_carries():
    proto = onnx_model(
        """
        net (float[1,4,6,6] x) => (float[1,4,?,?] y) {
            y = Loop (rounds, go, x) <
                body = step (int64 i, bool more, float[1,4,?,?] before) => (bool again, float[1,4,?,?] after) {
                    again = Identity (more)
                    p = Pad (before, pads)
                    after = Conv (p, w)
                }
            >
        }""",
        rounds=np.int64(3),
        go=True,
        pads=PADS,
        w=WEIGHTS[:4] / 8,
    )
    assert op_types(optimised(proto, [IMAGE]).graph.node[0].attribute[0].g) == ["Identity", "Conv"]


def test_a_function_is_rewritten_for_all_its_calls():
    proto = onnx_model(
        """
        net (float[1,4,6,6] x) => (float[1,4,?,?] y) {
            first = local.Block <slope = 0.1> (x, w)
            second = local.Block <slope = 0.3> (first, w)
            p = Pad (second, pads)
            y = Conv (p, w)
        }
        <domain: "local", opset_import: ["" : 17]>
        Block <slope> (given, weights) => (made) {
            amounts = Constant <value_ints = [0, 0, 1, 2, 0, 0, 2, 1]> ()
            wide = Pad (given, amounts)
            sums = Conv (wide, weights)
            made = LeakyRelu <alpha: float = @slope> (sums)
        }""",
        domains=["local"],
        pads=PADS,
        w=WEIGHTS[:4] / 8,
    )
    assert read(proto.SerializeToString()).others[0].inputs[0].shape == (1, 4, None, None)
    result = optimised(proto, [IMAGE])
    assert op_types(result.graph) == ["Block", "Block", "Conv"]
    assert op_types(result.functions[0]) == ["Conv", "LeakyRelu"]


def test_types_follow_operators_that_are_not_modelled():
    text = """
        net (float[N,4,6,6] x) => (float[N,8,?,?] y) {
            a = LRN <size = 3> (x)
            b = acme.Mystery (a)
            y = Conv (b, w)
        }"""
    lrn, mystery, conv = read(onnx_bytes(text, domains=["acme"], w=WEIGHTS)).graph
    assert (type(lrn), lrn.output.shape) == (ops.Composite, ("N", 4, 6, 6))
    assert (mystery.output.dtype, mystery.output.shape) == (np.float32, None)
    assert type(conv) is ops.Conv


@pytest.mark.parametrize("stale", ["float[1,4,20,20]", "float[3]", "float[1,5,9,9]"])
def test_stale_declarations_are_neither_refused_nor_believed(stale):
    text = f"""
        net (float[1,4,H,W] x, float[1,4,6,6] z) => (float[1,8,2,2] y, float[1,8,4,4] v) <{stale} a, {stale} b> {{
            a = Relu (x)
            y = Conv (a, w)
            b = acme.Mystery (z)
            v = Conv (b, w)
        }}"""
    proto = onnx_model(text, domains=["acme"], w=WEIGHTS)
    model = read(proto.SerializeToString())
    assert model.graph.outputs[0].shape == (1, 8, None, None)
    assert onnx.load_from_string(write(model)) == proto


def test_names_of_sizes_are_believed_only_where_they_can_do_no_harm():
    text = """
        net (float[N,4,"?","?"] x) => (float[N,8,H,W] y, float[N,8,H,W] z) {
            y = Conv (x, w)
            z = MaxPool <kernel_shape = [2, 2]> (y)
        }"""
    graph = read(onnx_bytes(text, w=WEIGHTS)).graph
    shapes = [value.shape for value in (*graph.inputs, *graph.outputs)]
    assert shapes == [("N", 4, None, None), ("N", 8, None, None), ("N", 8, "H", "W")]


def test_a_branch_that_does_not_suit_the_input_is_kept():
    text = """
        net (float[2,3] x, bool deep) => (float[2] y) {
            y = If (deep) <
                then_branch = never () => (float[2] a) { a = Gather <axis = 1> (x, far) },
                else_branch = usual () => (float[2] b) { b = Gather <axis = 1> (x, near) }
            >
        }"""
    proto = onnx_model(text, far=np.int64(7), near=np.int64(1))
    assert onnx.load_from_string(write(read(proto.SerializeToString()))) == proto


def test_nodes_out_of_order_are_sorted():
    data = onnx_bytes("net (float[2] x) => (float[2] y) { y = Neg (a)  a = Relu (x) }")
    assert op_types(checked(write(read(data))).graph) == ["Relu", "Neg"]


def test_each_reader_gets_a_tensor_under_its_own_parameters():
    proto = onnx_model(
        """
        net (float[6] x) => (float[6] other, int8[6] doubled, float[6] moved) {
            q = QuantizeLinear (x, scale, zero)
            other = DequantizeLinear (q, wide, zero)
            doubled = Add (q, q)
            flat = Reshape (q, shape)
            moved = DequantizeLinear (flat, scale, zero)
        }""",
        scale=np.float32(0.1),
        wide=np.float32(0.3),
        zero=np.int8(5),
        shape=[6],
    )
    data, inputs = proto.SerializeToString(), [normal(6)]
    model = read(data)
    assert sum(isinstance(op, ops.Identity) for op in model.graph) == 2
    for found, wanted in zip(evaluate(model.graph, inputs), oracles.onnxruntime(data)(inputs), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert onnx.load_from_string(write(model)) == proto


def test_parameters_behind_a_cast_count_as_constants():
    text = """
        net (int8[1,4,6,6] x) => (float[1,8,7,7] y) {
            zero = Cast <to = 3> (wide_zero)
            step = Identity (scale)
            real = DequantizeLinear (x, step, zero)
            padded = Pad (real, pads)
            y = Conv (padded, w)
        }"""
    proto = onnx_model(text, wide_zero=np.int64(-3), scale=np.float32(0.25), pads=PADS, w=WEIGHTS)
    assert op_types(optimised(proto, [(IMAGE * 20).astype(np.int8)]).graph) == ["DequantizeLinear", "Conv"]


@pytest.mark.parametrize("opset", [10, 11, 13, 21])
def test_new_operators_are_spelled_for_the_models_own_opset(opset):
    text = """
        net (uint8[1,4,6,6] x) => (uint8[1,8,7,7] y) {
            y = QLinearConv <pads = [1, 2, 2, 1]> (x, scale, zero, w, scale, zero, wide, zero)
        }"""
    constants = {"scale": np.float32(0.1), "wide": np.float32(2), "zero": np.uint8(100)}
    data = onnx_bytes(text, opset=opset, ir_version=10, w=(WEIGHTS * 20 + 100).astype(np.uint8), **constants)
    result, inputs = write(snugnet.unfold(read(data)).model), [(IMAGE * 20 + 100).astype(np.uint8)]
    proto = checked(result)
    assert proto.opset_import[0].version == opset
    assert op_types(proto.graph) == (["Cast", "Pad", "Cast"] if opset < 11 else ["Pad"]) + ["QLinearConv"]
    np.testing.assert_array_equal(oracles.onnxruntime(result)(inputs), oracles.onnxruntime(data)(inputs))


def test_an_operator_that_onnx_cannot_say_is_refused_by_name():
    graph = parse("x = input : f32[1,4]\nmirror = pad x widths=((0,0),(1,1)) mode=symmetric\nreturn mirror")
    with pytest.raises(UnsupportedError, match=r"pad 'mirror'.*symmetric"):
        write(Model(graph, "onnx"))


def test_a_long_chain_needs_no_recursion():
    nodes = [helper.make_node("Neg", [f"t{n}"], [f"t{n + 1}"]) for n in range(3000)]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])] for name in ("t0", "t3000"))
    proto = helper.make_model(helper.make_graph(nodes, "chain", *ends))
    assert onnx.load_from_string(write(pickle.loads(pickle.dumps(read(proto.SerializeToString()))))) == proto


@pytest.fixture
def external(tmp_path):
    """A model whose weights lie in the file that the output's would take by default."""
    path = tmp_path / "in.onnx"
    proto = onnx_model(PADDED_CONV, pads=PADS, w=WEIGHTS)
    onnx.save(proto, path, save_as_external_data=True, location="out.onnx.data", size_threshold=200)
    return path


def test_external_data_stays_external_and_the_input_is_untouched(external, tmp_path):
    before = (tmp_path / "out.onnx.data").read_bytes()
    snugnet.save(snugnet.optimize(snugnet.load(external)).model, tmp_path / "out.onnx")

    assert (tmp_path / "out.onnx.data").read_bytes() == before
    for name in ("in.onnx", "out.onnx.data"):
        (tmp_path / name).unlink()
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert (tmp_path / "out.onnx").stat().st_size < WEIGHTS.nbytes
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load(tmp_path / "out.onnx").graph.initializer[0]), WEIGHTS)


def test_external_data_survives_a_move_to_another_folder_or_into_bytes(external, tmp_path):
    model = snugnet.load(external)
    (tmp_path / "new").mkdir()
    snugnet.save(model, tmp_path / "new/copy.onnx")
    assert onnx.load(tmp_path / "new/copy.onnx") == onnx.load(external)
    np.testing.assert_array_equal(read(write(model)).graph.ops[1].weights.data, WEIGHTS)
    with pytest.raises(InputError, match="is the input file"):
        snugnet.save(model, tmp_path / "out.onnx.data")
