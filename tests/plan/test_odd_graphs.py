"""Valid graphs at the edges: empty tensors, vast windows, extreme scales, bad indices and fallbacks."""

import numpy as np
import pytest
from support.native import BACK_ENDS, checked_session, name_of, noise, open_session

import snugnet
from snugnet.codegen import host

ENDS = [host.back_ends()[0], host.GENERIC]
WEIGHTS = """
    w = const random(seed=1) : i8[4,3,3,4] q(0.002, 0)
    p = const random(seed=2) : i8[4,1,1,4] q(0.01, 0)
    d = const random(seed=3) : i8[1,3,3,4] q(0.004, 0)
"""
DEPTHWISE = "conv x d groups=4 weight_layout=IKO"


def check(shape, line, isa=None):
    return checked_session(f"x = input : i8{shape} q(0.1, -3) {WEIGHTS} y = {line} \n return y", isa=isa)


@pytest.mark.parametrize(
    ("shape", "line"),
    [
        ("[0,5,5,4]", "conv x w"),
        ("[0,5,5,4]", "add x x"),
        ("[2,0]", "softmax x axis=1 : q(0.00390625, -128)"),
        ("[0,3]", "mean x axes=(1)"),
        ("[0,3]", "softmax x axis=1 log=true : q(0.0625, 127)"),
        ("[1,0,5,4]", "pad x widths=((0,0),(1,1),(0,0),(0,0)) fill=7"),
        ("[1,3,3,0]", "max_pool x window=(2,2)"),
        ("[1,3,3,0]", "pad x widths=((0,0),(0,0),(0,0),(1,1)) fill=7"),
        ("[4,3]", "pad x widths=((-4,2),(0,0)) fill=7"),
        ("[4,3]", "slice x ranges=((3,1,1),(none,none,1))"),
        ("[4,3]", "tile x repeats=(0,2)"),
        ("[4,3]", "identity x \n a, b = split y axis=0 parts=(0,4) \n c = concat b a y axis=0 \n return a, c"),
        ("[]", "mul x x : q(1.0, 0)"),
        ("[]", "dequantize x : f32"),
        ("[3,2]", "mean x axes=()"),
        ("[3,2]", "mean x axes=(0,1)"),
    ],
)
def test_empty_tensors_and_scalars(shape, line):
    check(shape, line)


@pytest.mark.parametrize("operator", ["conv x w", DEPTHWISE, "average_pool x window=(3,3)"])
def test_a_window_on_an_open_axis_that_turns_out_empty_reads_only_padding(operator):
    text = f"x = input : i8[1,H,W,4] q(0.1, -3) {WEIGHTS} y = {operator} padding=((2,2),(2,2)) \n return y"
    for shape in ((1, 0, 5, 4), (1, 5, 0, 4)):
        (result,) = open_session(text).run([np.zeros(shape, np.int8)])
        assert (result.size, len(np.unique(result))) == (2 * 7 * 4, 1)


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{operator} {attributes}"
            for operator in ("conv x w", DEPTHWISE, "max_pool x window=(3,3)", "average_pool x window=(3,3)")
            for attributes in (
                "strides=(1000000,1000000)",
                "strides=(40,40) padding=((100,100),(100,100))",
                "strides=(900,900) padding=((900,900),(900,900))",
                "dilations=(36,36) padding=same_upper",
                "dilations=(900,900) padding=same_upper",
            )
        ),
        "conv x p strides=(900,900) padding=((900,900),(900,900))",
        "conv_transpose x w strides=(9,9)",
        "conv_transpose x w strides=(300,300) padding=((0,1790),(0,1490))",
        "conv_transpose x w dilations=(900,900) padding=((900,900),(900,900))",
        "average_pool x window=(300,300) padding=same_upper count_pads=true",
        "pad x widths=((0,0),(30,45),(-2,19),(0,0)) mode=reflect",
    ],
)
def test_vast_strides_pads_dilations_and_windows(line):
    check("[1,7,6,4]", line)


@pytest.mark.parametrize(
    ("weights", "line"),
    [
        ("[1,1,600,4]", "conv x k groups=4 weight_layout=IKO"),
        ("[1,31,31,4]", "conv x k groups=4 weight_layout=IKO"),
        ("[1,2,2,1200]", "conv x k groups=4 weight_layout=IKO"),
        ("[3,1,600,4]", "conv x k"),
    ],
)
def test_long_kernels_and_large_multipliers(weights, line):
    text = f"x = input : i8[1,7,6,4] q(0.1, -3) \n k = const random(seed=1) : i8{weights} q(0.002, 0)"
    assert checked_session(f"{text} \n y = {line} padding=same_upper \n return y").fallbacks == []


@pytest.mark.parametrize("isa", ENDS, ids=name_of)
@pytest.mark.parametrize("rounding", ["integer", "float"])
@pytest.mark.parametrize(
    "line",
    [
        "conv x w b",
        "add x z",
        "mul x z",
        "mean x axes=(1,2)",
        "reduce_sum x axes=(3)",
        "average_pool x window=(2,2)",
        "resize x mode=linear sizes=(7,7)",
    ],
)
def test_extreme_scales_and_biases(line, rounding, isa):
    for scale in ("1e-30", "1e-12", "3e-9", "1e-7", "1e-4", "1e4", "1e9", "1e30"):
        text = f"""
            x = input : i8[1,5,5,4] q(0.1, 127)
            z = input : i8[1,5,5,4] q(0.0001, -128)
            w = const random(seed=1) : i8[4,3,3,4] q([0.002,0,1e-20,1], 0, axis=0)
            b = const [2000000000,5,-2000000000,0] : i32[4]
            y = {line} rounding={rounding} : q({scale}, 3)
            return y
        """
        print(scale)
        checked_session(text, isa=isa)


@pytest.mark.parametrize("isa", host.back_ends(), ids=name_of)
@pytest.mark.parametrize("rounding", ["integer", "float"])
def test_quantising_ties_and_numbers_that_are_not_finite(rounding, isa):
    ties = np.arange(-300, 300, dtype=np.float32) / 4
    odd = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 1e-45, -0.0], np.float32)
    x = np.concatenate([odd, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), odd])
    text = f"x = input : f32[{len(x)}] \n y = quantize x rounding={rounding} : i8 q(0.5, 3) \n return y"
    assert checked_session(text, [x], isa).fallbacks == []


@pytest.mark.parametrize("isa", ENDS, ids=name_of)
@pytest.mark.parametrize("line", ["cast x : i32", "cast x : i64", "arg_max x axis=0 : i32", "arg_min x axis=0 : i64"])
def test_floats_beyond_an_integer_type(line, isa):
    x = np.tile(np.array([1.5, -2.5, np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, 2**63], np.float32), 5)
    checked_session(f"x = input : f32[45] \n y = {line} \n return y", [x], isa)


@pytest.mark.parametrize("line", ["div k x", "floor_div k x", "floor_mod k x", "pow x k"])
def test_a_table_bears_values_that_the_input_never_has(line):
    text = f"x = input : i8[3] \n k = const 3 : i8[] \n y = {line} \n return y"
    checked_session(text, [np.array([1, 2, -3], np.int8)])


@pytest.mark.parametrize("isa", ENDS, ids=name_of)
@pytest.mark.parametrize(
    "lines",
    [
        "k = input : i8[1,5,5,4] q([0.1,0.2,0.3,0.4], 0, axis=3) \n y = concat x k axis=1 : q(0.3, 2)",
        "k = input : f16[20,30,4] \n t = transpose k order=(1,2,0) \n y = pad t widths=((0,1),(0,0),(1,1)) fill=1.5",
        "t = transpose x order=(0,3,1,2) \n y = cast t : u32",
        "k = input : u16[1,5,5,4] q(0.01, 30000) \n t = average_pool k window=(2,2) \n y = add t t",
        "y = conv x w padding=same_upper rounding=float : i32",
        f"y = {DEPTHWISE} rounding=float : i32",
        "t = conv x p : i16 q(0.001, 0) \n y = add t x",
        "k = input : i16[1,5,5,4] q(0.001, 900) \n y = conv k w rounding=float",
        "y = softmax x axis=3 beta=1e30 : q(0.00390625, -128)",
        "y = average_pool x window=(3,3) padding=((4,4),(4,4))",
        "y = concat x x axis=3 activation=relu6",
        "i = const [] : i32[2,0] \n y = gather_nd x i",
    ],
)
def test_rare_types_and_attributes(lines, isa):
    assert checked_session(f"x = input : i8[1,5,5,4] q(0.1, -3) {WEIGHTS} {lines} \n return y", isa=isa).fallbacks == []


def test_a_sum_of_two_widths_does_not_overflow():
    text = "x = input : i8[99] q(0.1, 0) \n z = input : i16[99] q(0.001, 0) \n y = add x z : i16 q(0.01, 0) \n return y"
    x, z = noise(session := checked_session(text))
    np.testing.assert_allclose(session.run([x, z])[0], x * 10.0 + z / 10, atol=1)


def test_fallbacks_run_between_native_steps_and_are_named():
    session = checked_session(f"""
        x = input : i8[1,4,4,4] q(0.1, -3) {WEIGHTS}
        a = conv x p
        b = pow a x : q(0.0625, 127)
        c = conv b p
        j = concat a c axis=1 : q(0.1, -3)
        reversed = slice j ranges=((none,none,1),(none,none,-1),(none,none,1),(none,none,1))
        e = pow j reversed : q(4.0, 1)
        f = conv e p
        g = dequantize f : f32
        h = add g g
        k = add h g
        return k, b
    """)
    assert session.fallbacks == ["pow 'b'", "pow 'e'"]
    slow = [layer.label for layer in session.profile(noise(session), seconds=0) if not layer.native]
    assert slow == session.fallbacks


@pytest.mark.parametrize("tail", ["", "z = softmax y axis=0 log=true : q(0.0625, 127) \n return z"])
@pytest.mark.parametrize(
    ("line", "dtype"), [("gather a i axis=1", "i32"), ("gather a i", "i64"), ("gather_nd a i", "i64")]
)
def test_an_index_outside_its_axis_is_an_error_that_the_session_survives(line, dtype, tail):
    text = (
        f"x = input : i8[5,5,3] q(0.1, 0) \n i = input : {dtype}[2,2] \n a = abs x \n y = {line} \n {tail} \n return y"
    )
    x, kind = noise(session := open_session(text))[0], session.inputs[1].dtype
    good = np.array([[-5, 4], [0, -1]], kind)
    session = checked_session(text, [x, good])
    expected = session.run([x, good])
    for index in (5, -6, np.iinfo(kind).max, np.iinfo(kind).min):
        with pytest.raises(snugnet.SnugnetError, match=r"gather(_nd)? 'y': an index is outside"):
            session.run([x, np.array([[0, 1], [2, index]], kind)])
        np.testing.assert_array_equal(session.run([x, good])[-1], expected[-1])


def test_a_constant_index_outside_its_axis_is_an_error():
    with pytest.raises(snugnet.SnugnetError, match="gather 'y'"):
        text = "x = input : i8[5] \n i = const [1,5] \n y = gather x i \n return y"
        open_session(text).run([np.zeros(5, np.int8)])


@pytest.mark.parametrize(("size", "most_kib"), [(6, 40), (40, 1000)])
def test_a_wide_dilation_stages_and_multiplies_only_what_it_reads(size, most_kib):
    session = checked_session(f"""
        x = input : i8[1,{size},{size},256] q(0.1, -3)
        w = const random(seed=1) : i8[16,3,3,256] q(0.001, 0)
        y = conv x w dilations=(36,36) padding=((36,36),(36,36)) : q(0.3, 0)
        return y
    """)
    assert session.stats.arena_bytes < most_kib << 10
    assert session.profile(noise(session), seconds=0)[0].macs == size * size * 16 * 256 * (1 if size < 36 else 9)


@pytest.mark.parametrize("isa", BACK_ENDS, ids=name_of)
@pytest.mark.parametrize(("weights", "depth"), [("u8[48,1,1,16] q(0.002, 121)", 16), ("i8[48,1,1,7] q(0.004, 0)", 7)])
def test_an_expansion_is_fused_whatever_its_operands(isa, weights, depth):
    session = checked_session(
        f"""
        x = input : u8[1,9,30,{depth}] q(0.1, 130)
        w = const random(seed=1) : {weights}
        d = const random(seed=2) : u8[48,3,3,1] q(0.003, 140)
        a = conv x w : q(0.1, 3)
        y = conv a d groups=48 strides=(2,2) padding=same_upper : q(0.1, 120)
        return y
    """,
        isa=isa,
        threads=2,
    )
    assert isa.lanes < 8 or [t.kernel for t in session.profile(noise(session), seconds=0)] == ["pointwise_depthwise"]
