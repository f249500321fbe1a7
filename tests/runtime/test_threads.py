"""Worker threads, callers' threads, other processes, and a session's end."""

import copy
import gc
import multiprocessing
import pickle
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native import assert_same, model_of, noise
from support.networks import WITH_FALLBACK, classifier
from support.processes import in_fork, output_of, start_python
from support.shared import model_path

import snugnet
from snugnet import reference
from snugnet.codegen import host
from snugnet.formats import to_bytes
from snugnet.ir import Value
from snugnet.plan.form import kernel_form
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule


@pytest.fixture(scope="module")
def samples():
    model = classifier()
    inputs = [noise(snugnet.Session(model), seed=seed) for seed in range(4)]
    return [(each, reference.evaluate(model.graph, each)) for each in inputs]


def run_all(session, samples, times=1):
    for inputs, expected in samples * times:
        assert_same(session.run(inputs), expected)


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "snugnet-worker"}


@pytest.mark.parametrize("shape", [(1, 160, 160, 3), (3, 90, 101, 3), (1, 2, 9000, 3)])
def test_any_number_of_threads_gives_the_same_bits(shape):
    model = classifier("N,H,W,3")
    inputs = noise(snugnet.Session(model), shape)
    expected = reference.evaluate(model.graph, inputs)
    program = Program.of(kernel_form(model, None, [model.graph.inputs[0].shape]), host.best_isa())
    for threads in range(1, 6):
        calls = [call for own in Schedule(program, [shape], threads).calls for call in own]
        assert sum(min(call.threads, call.items) == threads for call in calls) >= 3
        with snugnet.Session(model, threads=threads) as session:
            run_all(session, [(inputs, expected)], times=3)


def test_workers_that_fall_asleep_between_runs_wake_again(samples):
    session, rng = snugnet.Session(classifier(), threads=4), np.random.default_rng(0)
    for _ in range(100):
        run_all(session, samples[:1])
        time.sleep(rng.uniform(0, 0.003))


def test_separate_sessions_are_made_and_run_on_separate_threads(samples):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda threads: run_all(snugnet.Session(classifier(), threads), samples, 10), [1, 2, 1, 3]))


@pytest.mark.parametrize("tail", ["", WITH_FALLBACK], ids=["native", "fallback"])
def test_one_session_serves_several_threads_with_several_shapes(tail):
    model = classifier("N,H,W,3", tail)
    session = snugnet.Session(model, threads=2)
    inputs = [noise(session, (1, size, size, 3), seed=seed) for seed, size in enumerate((48, 48, 20, 64))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: run_all(session, [(each, reference.evaluate(model.graph, each))], 30), inputs))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_session_survives_fork_even_in_the_middle_of_a_run(samples, threads):
    session, done = snugnet.Session(classifier(), threads), threading.Event()

    def keep_busy():
        while not done.is_set():
            run_all(session, samples)

    def in_child():
        run_all(session, samples)
        in_fork(run_all, session, samples)
        count = len(workers())
        session.close()
        return count, len(workers())

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            assert [in_fork(in_child) for _ in range(3)] == [(threads - 1, 0)] * 3
        finally:
            done.set()
        busy.result()


@pytest.mark.parametrize("name", ["mlperf_kws_int8.tflite", "espdl_tcn_1d.onnx"])
def test_a_copy_keeps_the_options_and_needs_no_file(name, tmp_path):
    path = tmp_path / name
    path.write_bytes(model_path(name).read_bytes())
    session = snugnet.Session(path, threads=2, arithmetic="float")
    path.unlink()
    inputs = noise(session)
    for twin in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        assert (twin.threads, twin.arithmetic, twin.inputs) == (2, "float", session.inputs)
        assert_same(twin.run(inputs), session.run(inputs))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_a_pool_of_processes_shares_an_evaluation(samples, method):
    session = snugnet.Session(classifier(), threads=2)
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.map_async(session.run, [inputs for inputs, _ in samples]).get(timeout=300)
    for result, (_, expected) in zip(results, samples, strict=True):
        assert_same(result, expected)


def test_a_closed_session_says_so(samples):
    with snugnet.Session(classifier(), threads=2) as session:
        run_all(session, samples)
    session.close()
    for use in (session.run, session.profile, lambda _: pickle.dumps(session)):
        with pytest.raises(snugnet.SnugnetError, match="the session is closed"):
            use(samples[0][0])


def array_bytes():
    arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    return sum(trace.size for trace in arrays.traces)


@pytest.mark.parametrize("end", ["close", "drop"])
@pytest.mark.parametrize("tail", ["", WITH_FALLBACK], ids=["native", "fallback"])
def test_workers_and_memory_go_at_once_without_the_garbage_collector(tail, end, monkeypatch):
    # tracemalloc would not see memory that is mapped.
    monkeypatch.setattr("snugnet.plan.blocks._WORTH_HUGE_PAGES", 1 << 30)
    model = model_of(f"""
        x = input : i8[1,32,32,128] q(0.1, 0)
        w = const random(seed=1) : i8[128,3,3,128] q(0.0005, 0)
        a = conv x w
        b = mean a axes=(1,2)
        y = softmax b axis=1 {tail or ": q(0.00390625, -128)"}
        return y
    """)
    inputs = noise(first := snugnet.Session(model, threads=3))
    first.run(inputs)
    others = workers()
    gc.disable()
    tracemalloc.start()
    try:
        session = snugnet.Session(model, threads=3)
        session.run(inputs)
        own, held = workers() - others, array_bytes()
        if end == "close":
            session.close()
        else:
            del session
        left = array_bytes()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert [thread.is_alive() for thread in own] == [False, False]
    assert left < 100_000 < held


@pytest.mark.parametrize(("source", "tail"), [("file", "relu a"), ("model", "relu a"), ("model", "floor_mod a a")])
def test_a_dropped_session_of_open_sizes_leaves_no_tensor_to_the_garbage_collector(tail, source, monkeypatch):
    # The tests' validation of each stage drops copies of its own.
    monkeypatch.undo()
    graph = model_of(f"""
        x = input : f32[1,8,H,W]
        w = const random(seed=1) : f32[8,8,3,3]
        a = conv x w channels_last=false weight_layout=OIK
        y = {tail}
        return y
    """).graph
    model = snugnet.Model(graph, "onnx")
    given, x = to_bytes(model) if source == "file" else model, np.ones((1, 8, 9, 9), np.float32)

    def tensors():
        return sum(type(each) is Value for each in gc.get_objects())

    gc.disable()
    try:
        before = tensors()
        for _ in ("planned", "from the cache"):
            snugnet.Session(given).run([x])
        assert tensors() <= before
    finally:
        gc.enable()
    assert len(model.graph) == 2


def test_python_ends_while_sessions_are_open_and_running():
    code = """
        import threading, time, snugnet
        from support.native import noise
        from support.networks import classifier

        def serve(session):
            inputs = noise(session)
            while True:
                session.run(inputs)

        sessions = [snugnet.Session(classifier(), threads=2) for _ in range(5)]
        for session in sessions[1:]:
            threading.Thread(target=serve, args=(session,), daemon=True).start()
        time.sleep(0.2)
        print("end")
    """
    assert output_of(start_python(code)) == "end\n"
