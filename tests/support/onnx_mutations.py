"""Random damage to an ONNX model that leaves it a valid protobuf."""

import onnx

_NUMBERS = [0, 1, -1, 2, 3, -2, 4, 5, 7, 9, 13, 255, 2**16, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
_REALS = [0.0, -1.0, 0.5, 1e30, 1e-42, float("inf"), float("nan")]


def mutated(data, rng, changes=2):
    model = onnx.load_from_string(data)
    messages = [model]
    for message in messages:
        for field, value in message.ListFields():
            if field.message_type:
                messages.extend(value if field.is_repeated else [value])
    words = [value for message in messages for _, value in message.ListFields() if isinstance(value, str)]
    for _ in range(changes):
        _change(_pick(rng, messages), [*words, ""], rng)
    return model.SerializeToString()


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _change(message, words, rng):
    present = [field for field, _ in message.ListFields()]
    field = _pick(rng, present if present and rng.random() < 0.9 else message.DESCRIPTOR.fields)
    held = getattr(message, field.name)
    if rng.random() < 0.1 or (field.message_type and not field.is_repeated):
        message.ClearField(field.name)
    elif not field.is_repeated:
        setattr(message, field.name, _other(field, held, words, rng))
    elif held and rng.random() < 0.3:
        del held[rng.integers(len(held))]
    elif field.message_type:
        held.extend([_pick(rng, held)] if held else [])
    elif held and rng.random() < 0.7:
        held[rng.integers(len(held))] = _other(field, held[0], words, rng)
    else:
        held.append(_other(field, b"", words, rng))


def _other(field, held, words, rng):
    if field.enum_type:
        return _pick(rng, field.enum_type.values).number
    if field.type == field.TYPE_STRING:
        return _pick(rng, words)
    if field.type == field.TYPE_BYTES:
        place = rng.integers(len(held) + 1)
        return held[:place] + (b"" if rng.random() < 0.2 else rng.bytes(1) + held[place + 1 :])
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return _pick(rng, _REALS)
    number = _pick(rng, _NUMBERS)
    return number if field.type == field.TYPE_INT64 else number % 2**31
