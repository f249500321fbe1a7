"""Vela in a fork of this process, which spares each run its imports."""

import os
import signal
import sys
import tempfile
import traceback
import warnings

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.reference import evaluate
from snugnet.targets.ethos_u.streams import with_streams
from snugnet.targets.ethos_u.vela import VelaSettings, run_vela

_SECONDS = 60


def forked(arguments, folder):
    """Stands in for `snugnet.targets.ethos_u.vela.execute`."""
    from ethosu.vela.vela import main

    with tempfile.TemporaryFile("w+") as printed, warnings.catch_warnings(action="ignore"):
        if not (child := os.fork()):
            status = 1
            try:
                signal.alarm(_SECONDS)
                os.chdir(folder)
                sys.stdout = sys.stderr = printed
                os.dup2(printed.fileno(), 1)
                os.dup2(printed.fileno(), 2)
                status = main(arguments)
            except BaseException:
                traceback.print_exc()
            finally:
                printed.flush()
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        printed.seek(0)
        return status, printed.read()


def as_vela_compiles(content, target, **settings):
    """The model that Vela makes of a file as it is."""
    return run_vela(content, VelaSettings(target, **settings)).model


def model_of(lines):
    """From a graph's text with semicolons for line breaks, whose result is y."""
    return snugnet.load(to_bytes(Model(parse(f"{lines}; return y".replace("; ", "\n")), "tflite")))


def emulated(compiled, inputs):
    """Without a Session, and so without compiling kernels."""
    return evaluate(with_streams(compiled).graph, inputs)
