"""The kernel language means what NumPy and Python mean."""

import ctypes
import itertools
import operator
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from snugnet.codegen import host, jit
from snugnet.codegen.kernel import Frame
from snugnet.codegen.language import F32, F64, I8, I16, I32, I64, POINTER, U8, U16, U32, Function, Type, atomics, concat

WORD = host.GENERIC.word


@dataclass(frozen=True)
class Snippet:
    build: Callable
    count: int
    salt: str

    def generate(self, name, isa):
        function = Function(name, isa.word, [POINTER] * self.count)
        self.build(function, *function.parameters)
        return function


def compiled(build, count):
    """`build` takes a function and its `count` pointers. The result takes as many arrays."""
    (address,), _ = jit.load([Snippet(build, count, uuid.uuid4().hex)], host.GENERIC)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)
    return lambda *arrays: function(*(array.ctypes.data for array in arrays))


def assert_computes(formulas, *arrays):
    """Each formula is a function of vectors, and the array that it must give."""
    results = [np.zeros_like(expected) for _, expected in formulas]

    def build(_, *pointers):
        operands = [
            at.load(Type.of(array.dtype).times(array.size)) for at, array in zip(pointers, arrays, strict=False)
        ]
        for (formula, expected), target in zip(formulas, pointers[len(arrays) :], strict=True):
            value = formula(*operands)
            value = value.to(U8) if value.type.bits == 1 else value
            assert value.type == Type.of(expected.dtype).times(expected.size)
            target.store(value)

    compiled(build, len(arrays) + len(results))(*arrays, *results)
    for number, (result, (_, expected)) in enumerate(zip(results, formulas, strict=True)):
        np.testing.assert_array_equal(result, expected, f"formula {number}")


def sample(kind, lanes, seed):
    rng = np.random.default_rng(seed)
    return (rng.normal(0, 50, lanes) if kind.kind == "f" else rng.integers(*kind.limits, lanes)).astype(kind.dtype)


@pytest.mark.parametrize("lanes", [1, 5])
@pytest.mark.parametrize("kind", [I8, U8, I16, U32, I64, F32, F64], ids=repr)
def test_operators_follow_the_type(kind, lanes):
    a, b = sample(kind, lanes, 1), sample(kind, lanes, 2)
    alike = [getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge")]
    alike += [lambda x, _: -x, lambda x, _: 3 - x * 2 + 0, lambda _, y: 1 * y]
    if kind.kind == "f":
        alike.append(operator.truediv)
    else:
        alike += [operator.and_, operator.or_, operator.xor, lambda x, y: ~x >> (y & 7), lambda x, _: x << 3]
        alike += [lambda x, _: (x & 127) // 7, lambda x, y: (x & 127) % (y & 63 | 1)]
    formulas = [(formula, formula(a, b)) for formula in alike]
    formulas += [
        (lambda x, y: x.min(y), np.minimum(a, b)),
        (lambda x, _: x.clamp(5, 100), np.clip(a, 5, 100)),
        (lambda x, y: (x < y).select(x, 9), np.where(a < b, a, 9)),
        (lambda x, y: x.equals(x.max(y)), a >= b),
        (lambda x, y: y.part(0, 1) + x, b[0] + a),
    ]
    assert_computes(formulas, a, b)


def test_signed_division_goes_towards_zero():
    assert_computes([(lambda x: x / 2, np.int32([-3, 3, 0]))], np.int32([-7, 7, -1]))


def test_the_clamp_of_what_is_not_a_number_is_the_low_bound():
    assert_computes([(lambda x: x.clamp(-1, 1), np.float32([-1, 1, -1]))], np.float32([np.nan, np.inf, -np.inf]))


@pytest.mark.parametrize("source", [I8, U8, I32, U32, F32], ids=repr)
def test_conversions(source):
    a = sample(source, 8, 0)
    targets = [I16, I32, I64, F32, F64, *[I8, U8, U16] * (source != F32)]
    formulas = [(lambda x, kind=kind: x.to(kind), a.astype(kind.dtype)) for kind in targets]
    assert_computes([*formulas, (lambda x: x.view(U16), a.view(np.uint16))], a)


def test_lanes_are_picked_joined_and_reduced():
    a, b = sample(I16, 6, 1), sample(I16, 6, 2)
    formulas = [
        (lambda x, y: x.shuffle([11, 0, 6, 5], y), np.array([b[5], a[0], b[0], a[5]])),
        (lambda x, y: x.shuffle([8], y).splat(3), b[[2, 2, 2]]),
        (lambda x, y: concat([x.part(1, 2), y, x.part(5, 1)]), np.concatenate([a[1:3], b, a[5:]])),
        (lambda x, _: concat(x.parts(4)).part(0, 6), a),
        (lambda x, _: x.to(I32).reduce("add"), a.sum(dtype=np.int32, keepdims=True)),
        (lambda x, _: x.to(U16).reduce("smax umax -"), a.view(np.uint16).max(keepdims=True)),
        (lambda x, _: x.function.vector(U8, [255, 0, 128]), np.uint8([255, 0, 128])),
        (lambda x, _: x.function.constant(F32.times(2), 0.1), np.float32([0.1, 0.1])),
    ]
    assert_computes(formulas, a, b)


def test_loops_branches_and_variables():
    def build(f, words):
        start, stop, step = ((words + number * WORD.size).load(WORD) for number in range(3))
        total = f.variable(0)
        with f.loop(start, stop, step) as index, f.branch((index & 1).equals(0)) as (even, odd):
            with even:
                total.set(total.get() + index)
            with odd, f.loop(0, 3) as turn, f.when(turn > 0):
                total.set(total.get() + 100)
        words.store(total.get())
        with f.when(total.get() > 0):
            f.leave()
        words.store(f.index(-1))

    function = compiled(build, 1)
    for bounds in itertools.product([-3, 0, 4], [-3, 5, 20], [1, 3, 50]):
        function(words := np.array(bounds, np.intp))
        total = sum(200 if index % 2 else index for index in range(*bounds))
        assert words[0] == (total if total > 0 else -1)


def test_atomics():
    def build(f, word, seen):
        results = [
            atomics.exchange(word, 5),
            atomics.replace(word, 4, 6),
            atomics.replace(word, 5, 7),
            atomics.load(word),
        ]
        atomics.release(word, 8)
        seen.store(concat([f.index(result) for result in results]))

    word, seen = np.array([3], np.intp), np.zeros(4, np.intp)
    compiled(build, 2)(word, seen)
    assert [*seen, *word] == [3, 0, 1, 7, 8]


@pytest.mark.parametrize("lanes", [1, 4, 32])
@pytest.mark.parametrize("fixed", [None, 0, 3, 32, 45, 200])
@pytest.mark.parametrize("visit", [Frame.sweep, Frame.cover])
def test_a_run_is_visited_whole_and_no_further(visit, fixed, lanes):
    @dataclass(frozen=True)
    class Counter:
        salt: str

        def generate(self, name, isa):
            k = Frame(name, isa, (), ())

            def count(first, width):
                (k.scratch + first).store((k.scratch + first).load(U8.times(width)) + 1)

            visit(k, k.last if fixed is None else fixed, lanes, count)
            return k

    (address,), _ = jit.load([Counter(uuid.uuid4().hex)], host.GENERIC)
    for length in range(100) if fixed is None else [fixed]:
        visits = np.zeros(length + 128, np.uint8)
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)(0, 0, 0, length, visits.ctypes.data + 64)
        np.testing.assert_array_equal(visits if visit is Frame.sweep else visits > 0, np.pad(np.ones(length), 64))


def test_mistakes_show_while_the_code_is_written():
    number, real = Function("f", WORD, [I32, F32]).parameters
    with pytest.raises(TypeError, match="known only at run time"):
        bool(number > 0)
    with pytest.raises(AssertionError, match="i32 against f32"):
        number + real
