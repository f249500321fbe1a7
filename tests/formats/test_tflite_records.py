"""What a TFLite file holds besides its graph is read rightly, and kept or refused but never lost."""

import flatbuffers
import numpy as np
import pytest
from support import oracles
from support.shared import model_path
from support.tflite_files import content, operator_names, pack, schema, unpack

import snugnet
from snugnet import reference
from snugnet.errors import UnsupportedError
from snugnet.formats import to_bytes
from snugnet.formats.tflite import schema as our_schema
from snugnet.formats.tflite.tables import fields_of
from snugnet.ir import Model, ops
from snugnet.ir.text import parse

PADDED_CONV = """
    x = input : i8[1,6,6,2] q(0.5, -3)
    w = const random(seed=1, low=-8, high=7) : i8[4,3,3,2] q(0.01, 0)
    b = const [1,2,3,4] : i32[4] q(0.005, 0)
    border = pad x widths=((0,0),(1,1),(1,1),(0,0)) fill=-3
    y = conv border w b : q(0.25, 2)
    return y
"""
X = np.random.default_rng(0).integers(-128, 128, (1, 6, 6, 2), np.int8)


@pytest.fixture
def file():
    return unpack(to_bytes(Model(parse(PADDED_CONV), "tflite")))


def tensor(file, name):
    return next(each for each in file.subgraphs[0].tensors if each.name == name.encode())


def saved(file):
    return to_bytes(snugnet.load(pack(file)))


def optimised(file):
    return to_bytes(snugnet.optimize(snugnet.load(pack(file))).model)


def add_metadata(file, name, data):
    file.metadata = [*(file.metadata or ()), schema().MetadataT(name=name, buffer=len(file.buffers))]
    file.buffers.append(schema().BufferT(data=np.frombuffer(data, np.uint8)))


def metadata(data):
    return {entry["name"]: entry["buffer"] for entry in content(data)["metadata"]}


def test_the_schema_is_that_of_litert():
    def names(enumeration):
        return tuple(sorted((name for name in vars(enumeration) if name[0] != "_"), key=vars(enumeration).get))

    assert names(schema().BuiltinOperator) == our_schema.OPERATORS
    assert names(schema().TensorType) == our_schema.TENSOR_TYPES
    for union, members in our_schema.UNIONS.items():
        assert names(getattr(schema(), union)) == members
    deprecated = {"deprecated_tag", "new_height", "new_width"}
    for table in (name[:-1] for name in vars(schema()) if name.endswith("T") and hasattr(schema(), name[:-1])):
        theirs = [(name.lower(), default) for name, default in vars(getattr(schema(), f"{table}T")()).items()]
        ours = [(f.name.replace("_", ""), f.default) for f in fields_of(table) if f.name not in deprecated]
        assert ours == theirs, table


class FutureOptions:
    """An options table with a field in a slot that no schema has yet."""

    def __init__(self, add_field):
        self.add_field = add_field

    def Pack(self, builder):
        text = builder.CreateString("future")
        builder.StartObject(12)
        builder.PrependInt8Slot(0, schema().Padding.VALID, 0)
        self.add_field(builder, text)
        return builder.EndObject()


@pytest.mark.parametrize("tag", [1, 200])
@pytest.mark.parametrize(("kind", "number"), [("Int8", 3), ("Int32", -77), ("Float32", 0.375), ("Int64", 2**40 + 1)])
def test_newer_options_are_carried_over(file, tag, kind, number):
    op = file.subgraphs[0].operators[1]
    op.builtinOptionsType = tag
    op.builtinOptions = FutureOptions(lambda builder, _: getattr(builder, f"Prepend{kind}Slot")(11, number, 0))
    model = snugnet.load(pack(file))

    written = schema().Model.GetRootAs(to_bytes(model)).Subgraphs(0).Operators(1)
    assert isinstance(model.graph.ops[1], ops.Opaque)
    assert written.BuiltinOptionsType() == tag
    assert written.BuiltinOptions().GetSlot(4 + 2 * 11, 0, getattr(flatbuffers.number_types, f"{kind}Flags")) == number


def test_a_newer_option_that_may_point_elsewhere_is_refused(file):
    options = FutureOptions(lambda builder, text: builder.PrependUOffsetTRelativeSlot(11, text, 0))
    file.subgraphs[0].operators[1].builtinOptions = options
    with pytest.raises(UnsupportedError, match="field 11 of Conv2DOptions is newer"):
        saved(file)


def test_options_that_are_not_modelled_outlive_a_rewrite(file):
    file.subgraphs[0].operators[1].builtinOptions.quantizedBiasType = schema().TensorType.INT32
    file.operatorCodes[1].version = 8
    result = unpack(optimised(file))
    assert result.subgraphs[0].operators[0].builtinOptions.quantizedBiasType == schema().TensorType.INT32
    assert [code.version for code in result.operatorCodes] == [8]


def test_the_deprecated_operator_code_is_read(file):
    for code in file.operatorCodes:
        code.builtinCode = 0
    assert [op.kind for op in snugnet.load(pack(file)).graph] == ["pad", "conv"]


def test_buffers_after_the_flatbuffer_are_read_and_moved_inside(file):
    wanted = content(pack(file))
    buffer = file.buffers[tensor(file, "w").buffer]
    weights, buffer.data, buffer.offset, buffer.size = bytes(buffer.data), None, 4097, len(buffer.data)
    assert content(to_bytes(snugnet.load(pack(file).ljust(4097, b"\0") + weights))) == wanted


def test_signatures_and_metadata_follow_a_rewrite(file):
    graph = file.subgraphs[0]
    ends = [[schema().TensorMapT(name, end[0])] for name, end in (("image", graph.inputs), ("map", graph.outputs))]
    file.signatureDefs = [schema().SignatureDefT(*ends, signatureKey="serve")]
    add_metadata(file, "note", b"kept")
    data = optimised(file)

    result = unpack(data)
    assert operator_names(data) == ["CONV_2D"]
    assert [each.name for each in result.subgraphs[0].tensors] == [b"x", b"w", b"b", b"y"]
    assert len(result.buffers) == 4
    assert result.signatureDefs[0].outputs[0].tensorIndex == 3
    assert metadata(data) == {b"note": b"kept"}
    np.testing.assert_array_equal(oracles.micro(data)([X]), oracles.micro(pack(file))([X]))


def test_an_offline_memory_plan_is_kept_renumbered_or_dropped(file):
    tensors = file.subgraphs[0].tensors
    tensors.append(schema().TensorT(name="dead"))
    offsets = [{b"x": 0, b"border": 256, b"y": 512}.get(each.name, -1) for each in tensors]
    add_metadata(file, "OfflineMemoryAllocation", np.int32([0, 1, len(offsets), *offsets]).tobytes())

    plan = np.frombuffer(metadata(saved(file))[b"OfflineMemoryAllocation"], np.int32)
    assert plan.tolist() == [0, 1, len(offsets) - 1, *offsets[:-1]]
    assert metadata(optimised(file)) == {}


def test_a_model_compiled_by_vela_is_not_written_changed():
    model = snugnet.load(model_path("tflm_person_detect_vela.tflite"))
    model.graph.outputs = [model.graph.emit(ops.Dequantize(model.graph.outputs[:1]), dtype="f4")]
    with pytest.raises(UnsupportedError, match="compiled by Vela"):
        to_bytes(model)


def test_missing_repeated_and_undecodable_names_come_back(file):
    for each, name in zip(file.subgraphs[0].tensors, [None, b"", b"a", b"a", b"\xff", b"a_3"], strict=True):
        each.name = name
    values = snugnet.load(pack(file)).graph.values()
    assert len({value.name for value in values}) == len(values)
    assert content(saved(file)) == content(pack(file))


def test_four_bit_weights_are_computed_with_and_stay_packed(file):
    weights = tensor(file, "w")
    halves = file.buffers[weights.buffer].data & 15
    weights.type, file.buffers[weights.buffer].data = schema().TensorType.INT4, halves[::2] | halves[1::2] << 4
    wanted = oracles.micro(pack(file))([X])

    np.testing.assert_array_equal(reference.evaluate(snugnet.load(pack(file)).graph, [X]), wanted)
    np.testing.assert_array_equal(oracles.micro(optimised(file))([X]), wanted)
    assert tensor(unpack(optimised(file)), "w").type == schema().TensorType.INT4


def test_sparse_constants_are_those_that_litert_makes():
    data = model_path("mp_face_detection_full_range_sparse_f16.tflite").read_bytes()
    graph = snugnet.load(data).graph
    file = unpack(data)
    densify = [
        op for op, name in zip(file.subgraphs[0].operators, operator_names(data), strict=True) if name == "DENSIFY"
    ]
    file.subgraphs[0].operators, file.subgraphs[0].outputs = densify, [op.outputs[0] for op in densify]

    wanted = oracles.litert(pack(file))([np.zeros(graph.inputs[0].sizes, np.float32)])
    for got, array in zip((op.input.data for op in graph if isinstance(op, ops.Identity)), wanted, strict=True):
        np.testing.assert_array_equal(got, array)


def test_variables_are_inputs_that_need_not_be_given():
    graph = snugnet.load(model_path("tflm_dtln_lstm_int8.tflite")).graph
    assert len(graph.defaults) == 4
    assert all(isinstance(op, ops.Opaque) for value in graph.defaults for op in value.uses)


def test_further_subgraphs_and_string_constants_come_back(file):
    fb = schema()
    file.buffers.append(fb.BufferT(data=np.frombuffer(np.int32([1, 12, 14]).tobytes() + b"hi", np.uint8)))
    words = fb.TensorT(shape=[1], type=fb.TensorType.STRING, buffer=len(file.buffers) - 1, name="words")
    file.subgraphs.append(fb.SubGraphT(tensors=[words], inputs=[], outputs=[0], operators=[], name="once"))
    file.operatorCodes.append(fb.OperatorCodeT(127, builtinCode=fb.BuiltinOperator.CALL_ONCE))
    call = fb.OperatorT(2, [], [], fb.BuiltinOptions.CallOnceOptions, fb.CallOnceOptionsT(1))
    file.subgraphs[0].operators.insert(0, call)

    assert content(saved(file)) == content(pack(file))
    assert operator_names(optimised(file)) == ["CALL_ONCE", "CONV_2D"]
    assert content(optimised(file))["subgraphs"][1] == content(pack(file))["subgraphs"][1]


def test_detection_options_are_read_and_written():
    model = snugnet.load(model_path("ssd_mobilenet_v1_uint8.tflite"))
    tail = model.graph.ops[-1]
    assert (tail.classes, tail.max_detections, tail.box_scales) == (90, 10, (10, 10, 5, 5))
    tail.score_threshold = 0.5
    assert snugnet.load(to_bytes(model)).graph.ops[-1].attributes() == tail.attributes()
