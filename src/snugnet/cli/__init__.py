"""The command line: arguments in, text out. This module imports little, so that Ctrl-C is handled from the start."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

# What a shell reports for a process that the signal ended.
_INTERRUPTED = 128 + signal.SIGINT


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit with 0, with 1 if a check failed, or with 2 for bad input or usage."""
    with contextlib.ExitStack() as cleanup:
        try:
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                # Only the main thread may set a handler.
                with contextlib.suppress(ValueError):
                    cleanup.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, _interrupt))
            _prepare_streams()
            from snugnet.cli.dispatch import exit_status

            sys.exit(exit_status(list(sys.argv[1:] if arguments is None else arguments)))
        except KeyboardInterrupt:
            _say_interrupted()
            sys.exit(_INTERRUPTED)


def _prepare_streams() -> None:
    """A closed stream gets the null device, or the next file to be opened would take its place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _interrupt(number: int, frame: FrameType | None) -> None:
    """An import is not unwound: extension modules print the exception, turn it into another, or abort."""
    while frame is not None and frame.f_code is not main.__code__:
        if frame.f_globals.get("__name__") == "importlib._bootstrap":
            _say_interrupted()
            os._exit(_INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt


def _say_interrupted() -> None:
    with contextlib.suppress(OSError, RuntimeError):
        print("error: interrupted", file=sys.stderr, flush=True)
