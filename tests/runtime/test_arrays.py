"""The arrays that callers bring, and their mistakes."""

import pickle

import numpy as np
import pytest
from support.native import assert_same, model_of, noise
from support.processes import output_of, start_python
from support.shared import model_path

import snugnet
from snugnet import reference
from snugnet.formats import to_bytes

TWO_BY_TWO = """
    a = input : i16[2,3,40] q(0.01, 0)
    b = input : i16[2,3,40] q(0.02, 0)
    sum = add a b : q(0.03, 0)
    turned = slice a ranges=((none,none,-1),(none,none,1),(none,none,1))
    {}
    return sum, turned
"""


@pytest.fixture(
    params=["", "c = less a b : bool \n d = select c a a : i16 q(0.01, 0) \n return d"], ids=["native", "fallback"]
)
def case(request):
    model = model_of(TWO_BY_TWO.format(request.param))
    session = snugnet.Session(model)
    inputs = noise(session)
    return session, inputs, reference.evaluate(model.graph, inputs)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class Subclass(np.ndarray):
    pass


FORMS = {
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "Fortran": np.asfortranarray,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.frombuffer(bytearray(b"." + x.tobytes()), x.dtype, offset=1).reshape(x.shape),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "subclass": lambda x: x.view(Subclass),
}


@pytest.mark.parametrize("form", [*FORMS.values(), read_only], ids=[*FORMS, "read-only"])
def test_inputs_in_any_form(case, form):
    session, inputs, expected = case
    assert_same(session.run(list(map(form, inputs))), expected)


@pytest.mark.parametrize("form", [np.copy, *FORMS.values()], ids=["plain", *FORMS])
def test_outputs_in_any_form_are_written_in_place(case, form):
    session, inputs, expected = case
    out = [form(np.zeros_like(array)) for array in expected]
    assert all(got is given for got, given in zip(session.run(inputs, out=out), out, strict=True))
    assert all(map(np.array_equal, out, expected))


def test_tuples_and_dicts(case):
    session, (a, b), expected = case
    out = {info.name: np.zeros(info.shape, info.dtype) for info in reversed(session.outputs)}
    assert_same(session.run((a, b)), expected)
    assert_same(session.run({"b": b, "a": a}), expected)
    assert_same(session.run({"b": b, "a": a}, out=out), expected)
    assert_same(session.run([a, b], out=tuple(map(np.zeros_like, expected))), expected)


@pytest.mark.parametrize("shift", [0, 1, 100, 239])
def test_an_output_may_overlap_an_input(case, shift):
    session, (a, b), expected = case
    for first, second in ((0, shift), (shift, 0)):
        block, out = np.zeros(2 * a.size, a.dtype), list(map(np.zeros_like, expected))
        given, out[-1] = (block[start : start + a.size].reshape(a.shape) for start in (first, second))
        given[...] = a
        assert_same(session.run([given, b], out=out), expected)


def test_results_do_not_change_with_the_next_run(case):
    session, inputs, expected = case
    results = session.run(inputs)
    session.run(inputs[::-1])
    assert_same(results, expected)


X = np.zeros((2, 3, 40), np.int16)


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ([X], None, "has 2 inputs ('a', 'b'), not 1"),
        ([X] * 3, None, "not 3"),
        ([X] * 3, [X.copy()], "not 3"),
        (X, None, "list or a dict"),
        (None, None, "list or a dict"),
        ("ab", None, "list or a dict"),
        ({"a": X}, None, "input 'b' is missing"),
        ({"a": X, "c\n": X}, None, r"no input named 'c\n'"),
        ({"a": X, "b": X, 0: X}, None, "no input named 0"),
        ([X, None], None, "'b' must be a NumPy array"),
        ([X, X.tolist()], None, "'b' must be a NumPy array"),
        ([X, np.ndarray], None, "'b' must be"),
        ([X, X.astype(np.uint16)], None, "'b' must be int16, not uint16"),
        ([X.astype(np.float32), X], None, "'a' must be int16, not float32"),
        ([X.astype(object), X], None, "not object"),
        ([X, X[0]], None, "must have shape [2,3,40], not [3,40]"),
        ([X, X.reshape(3, 2, 40)], None, "not [3,2,40]"),
        ([X, X[:0]], None, "not [0,3,40]"),
        ([X, np.int16(1)], None, "not []"),
        ([X, X], [X.copy()], "has 2 outputs"),
        ([X, X], X.copy(), "list or a dict"),
        ([X, X], {"sum": X.copy()}, "output 'turned' is missing"),
        ([X, X], [X.copy(), None], "'turned' must be a NumPy array"),
        ([X, X], [X.copy(), read_only(X)], "can be written to"),
        ([X, X], [X.astype(np.int32), X.copy()], "must be int16[2,3,40], not int32[2,3,40]"),
        ([X, X], [X.copy(), X[0].copy()], "not int16[3,40]"),
        ([X, X], [X.copy()] * 2, "outputs 'sum' and 'turned' overlap"),
    ],
)
def test_each_mistake_is_one_line_and_does_no_harm(inputs, out, message):
    session = snugnet.Session(model_of(TWO_BY_TWO.format("")))
    with pytest.raises(snugnet.SnugnetError) as caught:
        session.run(inputs, out=out)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)
    assert_same(session.run([X, X]), [X, X])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"threads": count}, "threads must be") for count in (0, -1, 1.5, "2", None, True, 10**6)),
        *(({"arithmetic": word}, "arithmetic must be") for word in ("fixed", "", 1, [])),
        ({"model": "absent.tflite"}, "cannot read absent.tflite"),
        ({"model": 7}, "from a path or from bytes"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(snugnet.SnugnetError, match=message):
        snugnet.Session(**{"model": model_of(TWO_BY_TWO.format("")), **options})


def test_a_session_describes_its_tensors_and_leaves_the_model_alone():
    model = snugnet.load(model_path("mcunet_vww_int8.tflite"))
    before = to_bytes(model)
    session = snugnet.Session(model, arithmetic="float")
    assert to_bytes(model) == before
    for info, value in zip(session.inputs + session.outputs, model.graph.inputs + model.graph.outputs, strict=True):
        quantisation = (value.q.scale, value.q.zero_point) if value.quant else (None, None)
        assert (info.name, info.shape, info.dtype) == (value.name, value.shape, value.dtype)
        assert (info.scale, info.zero_point) == quantisation


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tflm_audio_preprocessor", "SignalWindow.* cannot run"),
    ],
)
def test_what_cannot_run_is_refused_by_name(name, message):
    with pytest.raises(snugnet.SnugnetError, match=message):
        snugnet.Session(model_path(f"{name}.tflite"))


def test_code_finds_its_constants_however_memory_is_mapped():
    """Gaps of gigabytes between LLVM's requests once put them out of each other's reach."""
    code = """
        import mmap
        from support.native import checked_session

        held = []
        for size in range(3, 9):
            held.append(mmap.mmap(-1, 3 << 30, flags=mmap.MAP_PRIVATE, prot=0))
            lines = [f"x = input : i8[1,9,9,{size}] q(0.1, 0)", "y = transpose x order=(0,3,1,2)", "z = add y y"]
            checked_session("\\n".join([*lines, "return z"]))
        print("done")
    """
    assert output_of(start_python(code)) == "done\n"
