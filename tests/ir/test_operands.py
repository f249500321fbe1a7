"""Types, scales and constants that contradict an operator are refused."""

import pytest

from snugnet.errors import ModelError
from snugnet.ir.text import parse

INPUTS = """
    q = input : i8[1,4,4,2] q(0.5, 1)
    plain = input : i8[1,4,4,2]
    real = input : f32[1,4,4,2]
    any = input : f32[...]
    empty = input : i8[1,0,4,2] q(inf, 1)
    w = const 1 : i8[2,1,1,2] q(0.5, 0)
    far = const [0,4] : i32[2]
"""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add q real", "'real' has no scale"),
        ("add real plain", "'real' is float32 but 'plain' is int8"),
        ("add q q : q(0.0, 0)", "zero or infinite"),
        ("less q q", "must hold truth values"),
        ("select real real real", "must hold truth values"),
        ("sigmoid plain", "must hold floats"),
        ("leaky_relu q alpha=nan", "not a finite number"),
        ("softmax q axis=3 beta=-1.0", "beta"),
        ("transpose q order=(0,2,1,3) : u8 q(0.5, 1)", "is int8 but 'y' is uint8"),
        ("concat q real axis=0", "is int8 but 'real' is float32"),
        ("quantize real : i8", "with a scale"),
        ("dequantize plain : f32", "has no scale"),
        ("conv plain w : i8 q(0.5, 0)", "'plain' has no scale"),
        ("conv q w : f32", "must hold integers"),
        ("conv real w far", "'far' must hold floats"),
        ("max_pool q window=(2000000,1) padding=same_upper", "exceed the limit"),
        ("max_pool q window=(900000,900000) padding=same_upper", "padded input is beyond the limit"),
        ("pad q widths=((0,0),(1,1),(0,0),(0,0)) fill=300", "cannot hold 300"),
        ("gather q far axis=1", "beyond an axis of 4"),
        ("gather_nd q far", "beyond an axis of 4"),
        ("gather q real", "must hold integers"),
        ("space_to_depth any block=0", "positive block"),
        ("softmax empty axis=3", "infinite scale"),
        ("max_pool empty window=(1,1) padding=same_upper", "empty axis"),
        ("resize q mode=nearest sizes=(1,20000000)", "axis beyond the limit"),
        ("arg_max q axis=1", "int32 or int64"),
    ],
)
def test_a_contradiction_is_refused(line, cause):
    with pytest.raises(ModelError, match=cause):
        parse(f"{INPUTS}\ny = {line}\nreturn y")


@pytest.mark.parametrize("line", ["conv real w", "conv q w : i32", "add plain plain", "relu plain"])
def test_unusual_but_valid_types_pass(line):
    assert len(parse(f"{INPUTS}\ny = {line}\nreturn y")) == 1
