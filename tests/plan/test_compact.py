"""The smallest arena: overlapping, ordering, late concatenation and the packing itself."""

import random
from itertools import combinations

import pytest
from support.native import model_of

from snugnet.codegen.isa.cortex_m import Helium
from snugnet.plan.arena.compact import CompactPlan
from snugnet.plan.arena.layout import Need
from snugnet.plan.arena.packing import crowding, pack
from snugnet.plan.arena.quick import allocate
from snugnet.plan.arena.search import Goal, best_plan
from snugnet.plan.form import kernel_form, open_shapes
from snugnet.plan.program import Program

PLANE = 64 * 64
START = """
    x = input : i8[1,64,64,4] q(0.5, 0)
    widen = const random(seed=1) : i8[32,1,1,4] q(0.01, 0)
    narrow = const random(seed=2) : i8[4,1,1,32] q(0.01, 0)
"""
DEPTHWISE = "w = const random(seed=3) : i8[32,3,3,1] q(0.01, 0)\nd = conv a w groups=32"
TWO_AT_ONCE = "b = max_pool a window=(3,3) padding=((1,1),(1,1))\nc = mul a b"


def prepared(text):
    model = model_of(START + text)
    return kernel_form(model, None, open_shapes(model.graph))


def arena_planes(text, prefer="speed"):
    """In units of one channel of the image."""
    return best_plan(prepared(text), Helium(), Goal(prefer)).arena_bytes / PLANE


@pytest.mark.parametrize(
    "layer",
    [
        "b = mul a a",
        "b = max_pool a window=(2,2) strides=(2,2)",
        DEPTHWISE + "\nb = conv d w groups=32 padding=((1,1),(1,1))",
        "w = const random(seed=3) : i8[32,3,3,32] q(0.01, 0)\nb = conv a w padding=((1,1),(1,1))",
        "w = const random(seed=3) : i8[32,1,1,32] q(0.01, 0)\nb = conv a w",
    ],
    ids=["element-wise", "pool", "depthwise", "dense", "pointwise"],
)
def test_a_layer_writes_over_its_input(layer):
    assert 30 <= arena_planes(f"a = conv x widen\n{layer}\ny = conv b narrow\nreturn y") < 35


def test_the_tensor_between_a_pointwise_and_a_depthwise_layer_takes_only_a_few_rows():
    assert arena_planes(f"a = conv x widen\n{DEPTHWISE} strides=(2,2)\ny = conv d narrow\nreturn y", "balance") < 8


def test_an_input_that_is_read_again_is_kept():
    assert arena_planes(f"a = conv x widen\n{TWO_AT_ONCE}\ny = conv c narrow\nreturn y") >= 64


def test_branches_run_one_after_the_other():
    wide = "".join(f"a{n} = conv x widen\n" for n in range(3))
    thin = "".join(f"y{n} = conv a{n} narrow\n" for n in range(3))

    assert arena_planes(f"{wide}{thin}return y0, y1, y2") < 33


def test_a_concatenation_is_copied_where_building_it_in_place_would_raise_the_peak():
    text = f"""
        keep = const random(seed=3) : i8[4,1,1,4] q(0.01, 0)
        spread = const random(seed=4) : i8[12,1,1,32] q(0.01, 0)
        last = const random(seed=5) : i8[4,1,1,16] q(0.01, 0)
        early = conv x keep
        a = conv early widen
        {TWO_AT_ONCE}
        late = conv c spread
        both = concat early late axis=3
        y = conv both last
        return y
    """
    assert CompactPlan(Program.of(prepared(text), Helium())).arena_bytes / PLANE >= 64 + 16
    assert arena_planes(text) < 64 + 5


@pytest.mark.parametrize("seed", range(20))
def test_packed_buffers_overlap_only_as_allowed(seed):
    chance = random.Random(seed)
    needs = [Need(8 * chance.randint(0, 40), step, step + chance.choice([1, 1, 1, 2, 5])) for step in range(14)]
    pairs = [(n + 1, n) for n in range(13) if needs[n].last == n + 1]
    leads = {pair: 8 * chance.randint(0, 9) for pair in pairs if chance.random() < 0.7}

    offsets, size = pack(needs, leads)

    assert max(crowding(needs, leads)) <= size <= allocate(needs, 8)[1]
    assert all(offset % 8 == 0 and 0 <= offset <= size - need.size for offset, need in zip(offsets, needs, strict=True))
    for early, late in combinations(range(len(needs)), 2):
        if needs[late].first <= needs[early].last:
            clear = min(leads.get((late, early), size), needs[late].size)
            assert offsets[late] + clear <= offsets[early] or offsets[early] + needs[early].size <= offsets[late]
