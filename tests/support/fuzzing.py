"""Fuzzing cases, each made from its number alone and run in a child process under limits of memory and time."""

import faulthandler
import os
import pickle
import random
import resource
import signal
import traceback
import warnings
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

import snugnet
from snugnet.errors import UnsupportedError, VerificationError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from support import single_ops
from support.agreement import CHECKS
from support.mutators import mutate
from support.random_graphs import random_model
from support.shared import SHARED

MEMORY_BYTES = 4_000_000_000
CPU_SECONDS = 60
_LARGEST_ORIGINAL = 400_000
_LARGEST_INPUT = 1 << 24


@dataclass(frozen=True)
class Outcome:
    stage: str
    result: str
    """Either "passed" or "refused", or the kind of fault."""
    detail: str = ""

    @property
    def is_fault(self):
        return self.result not in ("passed", "refused")


def preload():
    """Import once what each child process would otherwise import for itself."""
    for name in ("jobs.optimize", "jobs.unfold", "runtime", "formats.onnx", "formats.tflite.writer"):
        import_module(f"snugnet.{name}")


@cache
def _corpus():
    paths = sorted(path for path in (SHARED / "models").glob("*") if path.suffix in (".tflite", ".onnx"))
    return [path for path in paths if path.stat().st_size <= _LARGEST_ORIGINAL]


def _original(rng):
    format = rng.choice(["tflite", "onnx"])
    source = rng.random()
    if source < 0.25 and (paths := [path for path in _corpus() if path.suffix == f".{format}"]):
        return rng.choice(paths).read_bytes()
    while source < 0.7:
        rounding = single_ops.Rounding.FLOAT if format == "onnx" else single_ops.Rounding.INTEGER
        graph, _ = single_ops.make(rng.choice(sorted(single_ops.GENERATORS)), rng.randrange(1000), rounding)
        try:
            return to_bytes(Model(graph, format))
        except UnsupportedError:
            continue
    return random_model(rng.randrange(10**6), format)[0]


def mutated_file(number):
    rng = random.Random(number)
    return mutate(_original(rng), rng)


def run_mutated(number):
    """The outcome of each stage for a damaged file. A clear refusal is as good as a pass."""
    data = mutated_file(number)
    loaded = []
    stages = {
        "load": lambda: loaded.append(snugnet.load(data)),
        "save": lambda: _save(loaded[0]),
        "optimize": lambda: _save(snugnet.optimize(loaded[0], **_options(number, loaded[0])).model),
        "Session": lambda: _run_session(loaded[0]),
    }
    return run_in_child(stages, may_refuse=True)


def run_valid(number):
    """The outcome of each comparison with an outside runtime for a random valid model."""
    model = random_model(number // 2, ("tflite", "onnx")[number % 2])
    stages = {f"valid: {name}": lambda check=check: check(*model) for name, check in CHECKS.items()}
    return run_in_child(stages, may_refuse=False)


def _options(number, model):
    choices = [{}, {"prefer": "memory"}, {"target": "ethos-u55-128"}]
    return choices[number % (3 if model.format == "tflite" else 2)]


def _save(model):
    written = to_bytes(model)
    try:
        snugnet.load(written)
    except snugnet.SnugnetError as error:
        raise AssertionError(f"what was saved does not load: {error}") from None


def _run_session(model):
    with snugnet.Session(model) as session:
        shapes = [[size if isinstance(size, int) else 8 for size in entry.shape or ()] for entry in session.inputs]
        if sum(np.prod(shape, dtype=float) for shape in shapes) <= _LARGEST_INPUT:
            session.run([np.ones(shape, entry.dtype) for shape, entry in zip(shapes, session.inputs, strict=True)])


def run_in_child(stages, may_refuse):
    source, sink = os.pipe()
    if not (child := os.fork()):
        try:
            _serve(stages, may_refuse, sink)
        finally:
            os._exit(0)
    os.close(sink)
    outcomes = []
    with open(source, "rb") as pipe:
        while pipe.peek(1):
            outcomes.append(pickle.load(pipe))
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        stage = list(stages)[min(len(outcomes), len(stages) - 1)]
        hung = -status in (signal.SIGXCPU, signal.SIGALRM)
        outcomes.append(Outcome(stage, "hang" if hung else "signal", f"status {status}"))
    return outcomes


def _serve(stages, may_refuse, sink):
    faulthandler.disable()
    warnings.simplefilter("error", RuntimeWarning)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 5))
    # The cap is on what the case adds, since a parent with threads has reserved address space that it does not use.
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_BYTES,) * 2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(10 * CPU_SECONDS)
    for stage, run in stages.items():
        outcome = Outcome(stage, *_attempt(run, may_refuse))
        os.write(sink, pickle.dumps(outcome))
        if stage == "load" and outcome.result != "passed":
            break


def _attempt(run, may_refuse):
    try:
        run()
    except VerificationError as error:
        return "wrong result", str(error)
    except snugnet.SnugnetError as error:
        if "\n" in str(error):
            return "unclear refusal", repr(str(error))
        return "refused" if may_refuse else "wrong refusal", str(error)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in reversed(frames) if "site-packages" not in frame.filename), frames[-1])
        kind = {MemoryError: "memory", AssertionError: "wrong result"}
        result = next((name for base, name in kind.items() if isinstance(error, base)), "traceback")
        return result, f"{Path(frame.filename).name}:{frame.lineno}: {type(error).__name__}: {error}"
    return "passed", ""
