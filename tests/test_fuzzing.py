"""A few of the cases of `tests/fuzz.py`: a damaged file is refused in one line, or else everything works on it."""

import os
import signal
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits a child's memory as Linux does")


@pytest.mark.parametrize("first", [1, 11, 21, 31, 41])
def test_damaged_files_cause_no_fault(first):
    from support import fuzzing

    fuzzing.preload()
    outcomes = {number: fuzzing.run_mutated(number) for number in range(first, first + 9)}
    assert {number: found for number, found in outcomes.items() if any(each.is_fault for each in found)} == {}
    assert all(found[0].stage == "load" for found in outcomes.values())


def test_each_kind_of_fault_is_seen(monkeypatch):
    from support import fuzzing

    monkeypatch.setattr(fuzzing, "CPU_SECONDS", 1)
    faults = {
        "traceback": lambda: [][0],
        "memory": lambda: bytes(2 * fuzzing.MEMORY_BYTES),
        "signal": lambda: os.kill(os.getpid(), signal.SIGSEGV),
        "hang": lambda: sum(iter(lambda: 0, 1)),
    }
    for kind, cause in faults.items():
        assert [outcome.result for outcome in fuzzing.run_in_child({"stage": cause}, may_refuse=True)] == [kind]
