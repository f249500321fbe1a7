"""TFLite's resource variables, in sessions, exports, verification and conversion."""

import os
import pickle
import subprocess

import numpy as np
import pytest
from support import bare, oracles
from support.native import seeds
from support.shared import model_path
from support.streams import assert_follows, frames
from support.tflite_builder import File

import snugnet
from snugnet.errors import ModelError, UnsupportedError, VerificationError
from snugnet.verification.rewrites import verify_rewrite

Q = (0.05, 3)


def with_variables(initial, dtype="int8", q=Q):
    """A file, its main graph, and the handles of variables that start as the `initial` arrays."""
    file = File()
    main, init = file.graph(), file.graph()
    main.op("CALL_ONCE", [], [], initSubgraphIndex=1)
    for number, data in enumerate(initial):
        init.assign(init.handle(f"v{number}"), init.constant(data, dtype, q))
    return file, main, [main.handle(f"v{number}") for number in range(len(initial))]


def running_total(start=0.0):
    file, main, [total] = with_variables([np.full((1, 4), start)], "float32", None)
    main.assign(total, main.binary("ADD", main.read(total, [1, 4]), main.input([1, 4])))
    main.returns(main.read(total, [1, 4]))
    return bytes(file)


def delay_line(delay=5, gain=1):
    file, main, [line] = with_variables([np.full((1, delay, 4), 3)])
    buffer = main.concat([main.read(line, [1, delay, 4], "int8", Q), main.input([1, 1, 4], "int8", Q)], 1)
    main.assign(line, main.cut(buffer, 1, 1, delay + 1))
    main.returns(main.binary("MUL", main.cut(buffer, 1, 0, 1), main.constant([20 * gain], "int8", (0.05, 0))))
    return bytes(file)


def tangle(seed):
    """Variables that are joined, cut, swapped and returned at random. All tensors are [1, some rows, 8]."""
    rng = np.random.default_rng(seed)
    rows = rng.choice([2, 4], 3).tolist()
    file, main, handles = with_variables(
        [rng.integers(-128, 128, (1, n, 8)) if seed % 2 else np.full((1, n, 8), 3) for n in rows]
    )
    olds = [main.read(handle, [1, n, 8], "int8", Q) for handle, n in zip(handles, rows, strict=True)]
    x = main.input([1, 2, 8], "int8", Q)
    pool = [x, *olds]

    def length(tensor):
        return int(main.table.tensors[tensor].shape[1])

    def some(count):
        tensor = pool[rng.integers(len(pool))]
        while length(tensor) < count:
            tensor = main.concat([tensor, pool[rng.integers(len(pool))]], 1)
        start = int(rng.integers(length(tensor) - count + 1))
        return tensor if length(tensor) == count else main.cut(tensor, 1, start, start + count)

    for handle, old, count in zip(handles, olds, rows, strict=True):
        match rng.integers(5):
            case 0:
                pool.append(main.concat([old, main.binary("SUB", some(2), x)], 1))
                new = main.cut(pool[-1], 1, 2, count + 2)
            case 1:
                new = main.concat([main.cut(old, 1, 1, count), some(1)], 1)
            case 2:
                new = main.binary("SUB", main.binary("ADD", old, some(count)), some(count))
            case _:
                new = some(count)
        main.assign(handle, new)
        pool.append(new)
    outputs = [main.binary("SUB", each, some(length(each))) for each in pool[1:]]
    main.returns(*outputs, *([pool[rng.integers(1, len(pool))]] * (seed % 3 == 0 and pool[-1] != x)))
    return bytes(file)


@pytest.mark.parametrize("seed", seeds(8))
def test_variables_follow_micro_however_they_share_bytes(seed):
    assert_follows(tangle(seed), oracles.micro)


@pytest.mark.parametrize("name", ["esphome_vad_v2_int8"])
def test_streaming_wake_words_follow_micro_and_copy_no_frame_twice(name):
    data = model_path(f"field/{name}.tflite").read_bytes()
    session = assert_follows(data, oracles.micro, steps=4)
    layers = session.profile(frames(session, 1)[0], seconds=0)
    assert not [layer for layer in layers if layer.label.startswith(("slice", "read_state"))]


def test_reset_restores_what_call_once_assigned():
    session, one = snugnet.Session(running_total(start=10)), [np.ones((1, 4), np.float32)]
    assert [session.run(one)[0][0, 0] for _ in range(3)] == [11, 12, 13]
    session.reset()
    assert session.run(one)[0][0, 0] == 11


def test_a_pickle_a_fork_and_a_profile_keep_the_state():
    session = snugnet.Session(delay_line())
    stream, oracle = frames(session, 12), oracles.micro(delay_line())
    expected = [oracle(inputs)[0].tolist() for inputs in stream]
    for inputs in stream[:4]:
        session.run(inputs)
    session.profile(stream[0], seconds=0.01)

    def goes_on(each):
        return [each.run(inputs)[0].tolist() for inputs in stream[4:]] == expected[4:]

    assert goes_on(pickle.loads(pickle.dumps(session)))
    if hasattr(os, "fork"):
        if not (child := os.fork()):
            os._exit(0 if goes_on(session) else 1)
        assert os.waitpid(child, 0)[1] == 0
    assert goes_on(session)


def test_run_feeds_frames_in_order():
    results = snugnet.run(snugnet.load(running_total()), input=[np.full((1, 4), n, np.float32) for n in (1, 2, 3)])
    assert [next(iter(result.outputs.values()))[0, 0] for result in results] == [1, 3, 6]


def test_verify_finds_what_shows_only_after_many_steps():
    first, second = (snugnet.load(delay_line(20, gain)) for gain in (1, 2))
    assert snugnet.verify(first, snugnet.load(delay_line(20)))
    assert not snugnet.verify(first, second)


def test_a_rewrite_is_verified_as_one_stream():
    model = snugnet.load(model_path("field/esphome_wakeword_alexa_v2_int8.tflite"))
    assert "as one stream" in snugnet.optimize(model, target="ethos-u55-128").report.verification.checked
    with pytest.raises(VerificationError):
        verify_rewrite(snugnet.load(delay_line(20)), snugnet.load(delay_line(20, gain=2)))


def test_onnx_gets_the_state_as_an_input_and_an_output():
    model = snugnet.convert(snugnet.load(running_total()), format="onnx").model
    run = oracles.onnxruntime(snugnet.formats.to_bytes(model))
    total, state = run([np.full((1, 4), 2, np.float32), np.full((1, 4), 5, np.float32)])
    assert [value.name for value in model.graph.outputs][1:] == ["v0/next"]
    assert total.tolist() == state.tolist() == [[7] * 4]


PROGRAM = """
#include <stdio.h>
#include <string.h>
#include "model.h"
static _Alignas(64) unsigned char arena[MODEL_ARENA_BYTES], state[MODEL_STATE_BYTES], in[MODEL_INPUT0_BYTES];
static unsigned char out[MODEL_OUTPUT_COUNT][4096];
int main(void) {
    const void *inputs[] = {in};
    void *outputs[MODEL_OUTPUT_COUNT];
    for (int n = 0; n < MODEL_OUTPUT_COUNT; n++) outputs[n] = out[n];
    model_init(arena);
    memset(state, 0x5a, sizeof state);
    if (model_self_test(arena, state, outputs)) return 1;
    while (fread(in, sizeof in, 1, stdin)) {
        memset(arena, 0xa5, sizeof arena);
        model_step(arena, state, inputs, outputs);
        fwrite(out[0], MODEL_OUTPUT0_BYTES, 1, stdout);
    }
}
"""


@pytest.mark.parametrize("seed", [1])
def test_an_export_keeps_its_state_apart_from_the_arena(seed, tmp_path):
    bare.require("cc")
    data = tangle(seed)
    exported = snugnet.export(snugnet.load(data), cpu="host", self_test=True)
    exported.save(tmp_path)
    assert "model_run" not in exported.header
    assert f"MODEL_STATE_BYTES {exported.state_bytes}\n" in exported.header
    (tmp_path / "main.c").write_text(PROGRAM)
    bare.call("cc", "main.c", "model.o", "-o", "program", folder=tmp_path)
    stream, oracle = frames(snugnet.Session(data), 6), oracles.micro(data)
    given = b"".join(inputs[0].tobytes() for inputs in stream)
    done = subprocess.run([tmp_path / "program"], input=given, capture_output=True, check=True)
    assert done.stdout == b"".join(oracle(inputs)[0].tobytes() for inputs in stream)


def test_a_variable_that_changes_its_size_is_refused_by_name():
    file, main, [handle] = with_variables([np.zeros((1, 4))], "float32", None)
    main.returns(main.read(handle, [1, 4]))
    main.assign(handle, main.input([1, 5]))
    with pytest.raises(UnsupportedError, match=r"variable 'v0' is float32\[1,4\], and is given float32\[1,5\]"):
        snugnet.Session(bytes(file))


def test_a_call_of_a_missing_subgraph_is_refused():
    file = File()
    main = file.graph()
    main.op("CALL_ONCE", [], [], initSubgraphIndex=7)
    main.returns(main.input([1]))
    with pytest.raises(ModelError, match=r"CALL_ONCE: it calls subgraphs \[7\]"):
        snugnet.Session(bytes(file))
