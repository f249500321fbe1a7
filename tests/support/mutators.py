"""Damage to model files that keeps their framing intact, so that it reaches the code behind the parser."""

import math

import numpy as np
import onnx

from snugnet.formats.detection import detect
from snugnet.formats.tflite import schema
from snugnet.formats.tflite.serialiser import serialise
from snugnet.formats.tflite.tables import SCALARS, decode, fields_of, member

_INTEGERS = (0, 0, 1, 1, 2, 3, 4, -1, -1, -2, 7, 127, 128, 255, 256, 1000, 65536, 2**31 - 1, -(2**31), 2**62)
_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-45, 1e-30, 1e-9, 1e9, 3e38, math.inf, -math.inf, math.nan)
_NAMES = ("", "x", "../outside", "a\nb", "</script>", "é" * 300, "SAME_LOWER", "reflect", "linear", "location")
_SMALL_CONSTANT = 64


def mutate(data, rng):
    """A file with a few changes. `rng` is a `random.Random`."""
    if rng.random() < 0.12:
        return _mutate_bytes(data, rng)
    changes = rng.choice([1, 1, 1, 2, 2, 3, 6])
    return (_mutate_tflite if detect(data) == "tflite" else _mutate_onnx)(data, rng, changes)


def _mutate_bytes(data, rng):
    if rng.random() < 0.2:
        return data[: rng.randrange(len(data))]
    result = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        # Tables gather at one end of a file, and weights fill the rest.
        at = rng.choice([1, -1]) * rng.randrange(min(len(data), rng.choice([64, 4096, len(data)])))
        result[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
    return bytes(result)


def _other_number(number, rng):
    if isinstance(number, float):
        return rng.choice([*_FLOATS, number * 2, number / 1024, number * 1024])
    return rng.choice([rng.choice(_INTEGERS), number + rng.choice([-1, 1]), number * 2, rng.randrange(20)])


def _change_list(items, rng, other):
    """Change, drop, repeat or swap entries, in place."""
    if not items:
        items.extend(other(0) for _ in range(rng.choice([1, 2, 4]) if other else 0))
        return
    at, elsewhere, action = rng.randrange(len(items)), rng.randrange(len(items)), rng.random()
    if other and action < 0.7:
        items[at] = other(items[at])
    elif action < 0.05 or action > 0.97:
        items.clear()
    elif (action := rng.randrange(3)) == 0:
        del items[at]
    elif action == 1:
        items.insert(at, items[elsewhere])
    else:
        items[at], items[elsewhere] = items[elsewhere], items[at]


def _stored(number, dtype):
    with np.errstate(all="ignore"):
        return np.array(number if isinstance(number, float) else (number + 2**63) % 2**64 - 2**63).astype(dtype).item()


def _change_numbers(raw, dtype, rng):
    numbers = np.frombuffer(raw, dtype, len(raw) // np.dtype(dtype).itemsize).copy()
    if numbers.size:
        at = rng.randrange(numbers.size)
        numbers[at] = _stored(_other_number(numbers[at].item(), rng), dtype)
    return numbers.tobytes()


def _mutate_tflite(data, rng, changes):
    model = decode(data, "Model")
    if rng.random() < 0.5:
        # With no shapes to contradict, a changed attribute or size is a new and often valid model.
        graph = model["subgraphs"][0]
        for index in (index for op in graph["operators"] for index in op["outputs"]):
            graph["tensors"][index].update(shape=(), shape_signature=None, has_rank=False)
    by_kind = {}
    for name, table in _tables("Model", model):
        by_kind.setdefault("options" if "Options" in name else name, []).append((name, table))
    ends = [model["subgraphs"][0]["tensors"][index] for index in model["subgraphs"][0]["inputs"]]
    by_kind["input"] = [("Tensor", table) for table in ends]
    small = (table for table in model["buffers"] if table["data"] is not None and table["data"].size <= _SMALL_CONSTANT)
    by_kind["operand"] = [("Buffer", table) for table in small]
    weights = {"options": 8, "Tensor": 5, "QuantizationParameters": 5, "operand": 5, "Operator": 4, "OperatorCode": 3}
    kinds = [kind for kind, tables in by_kind.items() if tables]
    for kind in rng.choices(kinds, [weights.get(kind, 1.5) for kind in kinds], k=changes):
        _change_field(*rng.choice(by_kind[kind]), rng)
    return serialise(model)


def _tables(name, table):
    if fields_of(name):
        yield name, table
    for field in fields_of(name):
        value, kind = table[field.name], field.type.strip("[]")
        if value is not None and kind[0].isupper():
            kind = member(kind, table[field.name + "_type"]) if kind in schema.UNIONS else kind
            for child in value if field.type[0] == "[" else [value]:
                yield from _tables(kind, child)


def _change_field(name, table, rng):
    favoured = ("shape", "type", "scale", "zero_point", "inputs", "outputs", "data", "builtin_code")
    fields = fields_of(name)
    (field,) = rng.choices(fields, [6 if field.name in favoured else 1 for field in fields])
    value, element = table[field.name], field.type.strip("[]")

    def other(number):
        return _stored(_other_number(float(number) if element == "float" else int(number), rng), "<" + SCALARS[element])

    if field.name == "builtin_code":
        table.update(builtin_code=rng.randrange(160), deprecated_builtin_code=0)
    elif field.name.endswith("_type") and field.name.removesuffix("_type") in table:
        table.update({field.name: other(value), field.name.removesuffix("_type"): {}})
    elif field.scalar:
        table[field.name] = other(value)
    elif field.type == "string":
        table[field.name] = rng.choice([*map(str.encode, _NAMES), b"\xff", None])
    elif field.type[0] != "[" or rng.random() < 0.05:
        table[field.name] = None
    elif element == "ubyte":
        raw = b"" if value is None else value.tobytes()
        changed = _change_numbers(raw, rng.choice(["<i4", "<i4", "<i4", "u1"]), rng)
        table[field.name] = np.frombuffer(changed if rng.random() < 0.9 else raw[: len(raw) // 2], np.uint8)
    else:
        table[field.name] = items = list(value or ())
        _change_list(items, rng, other if element in SCALARS else None)


def _mutate_onnx(data, rng, changes):
    model = onnx.ModelProto.FromString(data)
    if rng.random() < 0.6:
        del model.graph.value_info[:]
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
    weights = {"AttributeProto": 8, "NodeProto": 8, "TensorProto": 8, "Dimension": 4}
    for _ in range(changes):
        by_kind = {}
        for message in _messages(model):
            by_kind.setdefault(message.DESCRIPTOR.name, []).append(message)
        (kind,) = rng.choices(list(by_kind), [weights.get(kind, 0.7) for kind in by_kind])
        _change_message(rng.choice(by_kind[kind]), model, rng)
    return model.SerializeToString()


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _messages(child)


def _change_message(message, model, rng):
    if isinstance(message, onnx.NodeProto) and rng.random() < 0.5:
        return _change_node(message, model, rng)
    if isinstance(message, onnx.TensorProto) and message.raw_data and rng.random() < 0.7:
        dtype = {1: "<f4", 6: "<i4", 7: "<i8"}.get(message.data_type, "u1")
        message.raw_data = _change_numbers(message.raw_data, dtype, rng)
        return None
    present = [field for field, _ in message.ListFields() if field.name != "name" or rng.random() < 0.2]
    field = rng.choice(present if present and rng.random() < 0.85 else list(message.DESCRIPTOR.fields))
    value = getattr(message, field.name)

    def other(old):
        if field.type == field.TYPE_STRING:
            mentioned = [name for node in model.graph.node for name in (*node.input, *node.output)]
            return rng.choice(mentioned if mentioned and rng.random() < 0.7 else _NAMES)
        if field.type == field.TYPE_BYTES:
            return rng.choice(_NAMES).encode()
        if field.enum_type:
            return rng.choice(field.enum_type.values).number
        dtype = {field.TYPE_FLOAT: "f4", field.TYPE_DOUBLE: "f8", field.TYPE_INT32: "i4", field.TYPE_UINT64: "u8"}
        return _stored(_other_number(old, rng), dtype.get(field.type, "i8"))

    if field.is_repeated:
        items = [type(each).FromString(each.SerializeToString()) if field.message_type else each for each in value]
        _change_list(items, rng, None if field.message_type else other)
        message.ClearField(field.name)
        getattr(message, field.name).extend(items)
    elif field.message_type or rng.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, other(value))
    return None


def _change_node(node, model, rng):
    """Make it another operator, or give it an attribute that its operator knows."""
    if rng.random() < 0.5 or not onnx.defs.has(node.op_type):
        others = sorted({each.name for each in onnx.defs.get_all_schemas() if each.min_input <= len(node.input)})
        node.op_type = rng.choice(rng.choice([others, [each.op_type for each in model.graph.node] or others]))
        del node.attribute[rng.choice([0, len(node.attribute)]) :]
    elif attributes := sorted(onnx.defs.get_schema(node.op_type).attributes.items()):
        name, attribute = rng.choice(attributes)
        numbers = [_stored(_other_number(1, rng), "i8") for _ in range(rng.choice([1, 2, 2, 4]))]
        values = {"INT": numbers[0], "INTS": numbers, "FLOAT": rng.choice(_FLOATS)}
        kept = [each for each in node.attribute if each.name != name]
        node.ClearField("attribute")
        node.attribute.extend([*kept, onnx.helper.make_attribute(name, values.get(attribute.type.name, "SAME_UPPER"))])
