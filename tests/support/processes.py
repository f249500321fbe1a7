"""Child processes, for what may crash, hang or change the process for good."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
import traceback
import warnings

import pytest

_PATIENCE = 120


def in_fork(function, *arguments):
    """The function's result. The test fails if the child raises, dies or hangs."""
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    source, sink = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        _answer(sink, function, arguments)
    os.close(sink)
    with open(source, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status >= 0, f"the child died of {signal.Signals(-status).name}"
    assert status == 0, answer.decode()
    return pickle.loads(answer)


def _answer(sink, function, arguments):
    status = 1
    try:
        signal.alarm(_PATIENCE)
        try:
            answer, status = pickle.dumps(function(*arguments)), 0
        except BaseException:
            answer = traceback.format_exc().encode()
        with open(sink, "wb") as pipe:
            pipe.write(answer)
    finally:
        os._exit(status)


def start_python(code, *arguments, environment=None, **streams):
    """A new interpreter that can import `support`."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen(command, env=variables, text=True, **streams)


def output_of(process):
    """The test fails unless the process ends well, with nothing on a standard error that is a pipe."""
    try:
        output, errors = process.communicate(timeout=_PATIENCE)
    finally:
        process.kill()
    assert (process.returncode, errors or "") == (0, "")
    return output
