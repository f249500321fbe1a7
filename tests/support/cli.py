"""The command line, run in this process."""

import contextlib
import io
from typing import NamedTuple

import pytest

from snugnet.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def snugnet_cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as end:
        main([str(argument) for argument in arguments])
    return Outcome(end.value.code, out.getvalue(), err.getvalue())


def succeeds(*arguments):
    """What the command prints."""
    outcome = snugnet_cli(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


def refusal(*arguments, status=2):
    """The one line with which the command fails."""
    outcome = snugnet_cli(*arguments)
    assert outcome.status == status, outcome
    assert outcome.err.startswith("error: ") and outcome.err.count("\n") == 1, outcome.err
    return outcome.err
