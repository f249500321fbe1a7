import pytest
from support.equivalence import assert_same_tensors, kinds

from snugnet.ir.text import parse
from snugnet.passes.engine import rewrite
from snugnet.passes.fusion import FUSION_RULES


def fused(text):
    before = parse(text)
    after, _ = rewrite(before, FUSION_RULES)
    assert_same_tensors(before, after)
    return after


@pytest.mark.parametrize(
    "layer, weights",
    [
        ("conv x w weight_layout=OIK", "6,4,3,3"),
        ("conv x w weight_layout=OIK groups=2", "6,2,3,3"),
        ("conv_transpose x w weight_layout=IOK groups=2 strides=(2,2)", "4,3,2,2"),
    ],
)
def test_batch_norm_arithmetic_and_clip_join_the_layer(layer, weights):
    after = fused(f"""
        x = input : f32[N,4,5,5]
        w = const random(seed=1) : f32[{weights}]
        s = const random(seed=2) : f32[6]
        variance = const random(seed=3, low=0.5, high=2) : f32[6]
        c = const random(seed=4, low=1, high=2) : f32[6,1,1]
        a = {layer} channels_last=false
        b = batch_norm a s s s variance
        d = sub c b
        e = div d c
        y = clip e alpha=0 beta=6
        return y
    """)
    assert [op.activation for op in after] == ["relu6"]


@pytest.mark.parametrize("tail", ["y = mul a row\nreturn y", "y = add a c\nreturn y, a", "y = div c a\nreturn y"])
def test_what_is_not_affine_in_the_channels_or_is_needed_stays(tail):
    after = fused(f"""
        x = input : f32[1,4,4,4]
        w = const random(seed=1) : f32[4,1,1,4]
        row = const random(seed=2) : f32[4,1]
        c = const random(seed=3) : f32[4]
        a = conv x w
        {tail}
    """)
    assert len(after) == 2


def test_a_product_with_a_constant_and_its_bias_are_fully_connected():
    after = fused("""
        x = input : f32[2,3,4]
        w = const random(seed=1) : f32[4,5]
        b = const random(seed=2) : f32[5]
        product = mat_mul x w
        y = add b product
        return y
    """)
    assert kinds(after) == ["fully_connected"]


@pytest.mark.parametrize(
    "kind, lines",
    [
        ("silu", "s = sigmoid x; y = mul s x"),
        ("hard_swish", "s = hard_sigmoid x alpha=0.16666667 beta=0.5; y = mul x s"),
        ("hard_sigmoid", "a = add x three; b = relu6 a; y = div b six"),
        ("hard_swish", "a = add x three; b = relu6 a; c = mul x b; y = div c six"),
        ("hard_swish", "a = add x three; b = relu6 a; c = div b six; y = mul x c"),
        ("gelu", "a = div x root; b = erf a; c = add b one; d = mul x c; y = mul d half"),
        ("gelu", "a = div x root; b = erf a; c = add one b; d = mul x half; y = mul d c"),
        ("mul", "s = hard_sigmoid x alpha=0.2 beta=0.5; y = mul x s"),
        ("div", "a = add x one; b = relu6 a; y = div b six"),
    ],
)
def test_spelt_out_activations_are_recognised(kind, lines):
    numbers = {"three": 3, "six": 6, "one": 1, "half": 0.5, "root": 2**0.5}
    constants = "".join(f"{name} = const {number} : f32[]\n" for name, number in numbers.items())
    after = fused(f"x = input : f32[4,8]\n{constants}" + lines.replace("; ", "\n") + "\nreturn y")

    assert kinds(after)[-1] == kind
    assert len(after) == (2 if kind in ("mul", "div") else 1)
