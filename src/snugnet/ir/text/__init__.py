"""A text form of the graph that parses back, so that a test reads as before and after.

    x = input : i8[1,6,6,2] q(0.5, -3)
    w = const random(seed=1) : i8[4,3,3,2] q([0.01,0.02,0.01,0.04], 0, axis=0)
    b = const [10,-20,30,0] : i32[4] q([0.005,0.01,0.005,0.02], 0, axis=0)
    border = pad x widths=((0,0),(1,0),(0,2),(0,0)) fill=-3
    y = conv border w b strides=(2,2) padding=same_upper activation=relu : q(8.0, 2)
    left, right = split y axis=3 parts=2
    total = add left right : q(16.0, 0)        # a comment
    real = dequantize total : f32
    return real

An operator is its class's name in snake case (`max_pool`, `fully_connected`), or its kind where it has a `function`
(`relu`, `add`, `mean`, `arg_max`). Its inputs follow, then its dataclass fields by name. Values are numbers, `true`,
`false`, `none`, words, "strings" and tuples: `strides=(2)` has one element.

A type is a dtype (`i8`, `u8`, `i32`, `f32`, `bool`, ...), a shape and a quantisation. Any part of an output's type may
be left out: the shape is inferred, and without a dtype the first input's dtype and quantisation carry over. In
`[N,?,96?,3]`, N is symbolic, `?` unknown and `96?` resizable; `[...]` has an unknown rank.

A constant is a list, flat or nested; one number for every cell; `random(seed=1)`, with `low=` and `high=` if wanted;
or `base64("...")`. `x = input default 0 : f32[1]` is an input that may be left out. A name that is not a plain word is
quoted, and `name@2` is the second tensor of that name.

`outline` gives the operators' lines alone, without types: `["y = conv x w b padding=((1,0),(0,2))"]`.
"""

from snugnet.ir.text.parser import parse
from snugnet.ir.text.printer import outline, show

__all__ = ["outline", "parse", "show"]
