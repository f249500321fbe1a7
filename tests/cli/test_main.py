import os
import subprocess
import sys
import warnings

import pytest
from support.cli import refusal, snugnet_cli, succeeds

import snugnet
from snugnet.cli import output
from snugnet.cli.commands import SUMMARIES, cache
from snugnet.errors import ModelError, VerificationError


def test_help_lists_the_commands_and_imports_nothing_heavy():
    script = f"""
import sys
from snugnet.cli import main
for arguments in [[]] + [[name] for name in {list(SUMMARIES)}]:
    try:
        main([*arguments, "--help"])
    except SystemExit as end:
        assert end.code == 0
        assert not {{"numpy", "rich", "onnx", "llvmlite", "PIL"}} & set(sys.modules), arguments
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert all(f"Usage: snugnet {name} " in done.stdout for name in SUMMARIES)


def test_version():
    assert succeeds("--version") == f"snugnet {snugnet.__version__}\n"


def test_usage_errors_are_one_line():
    assert "Did you mean 'optimize'?" in refusal("optimise")
    assert "snugnet cache --help" in refusal("cache", "--nonsense")


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (ModelError("tensor \x1b[2J[red]x\nis bad"), 2, r"tensor \x1b[2J[red]x\nis bad"),
        (VerificationError("they differ"), 1, "they differ"),
        (MemoryError(), 2, "there is not enough memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_failure_is_one_line_and_a_status(monkeypatch, error, status, line):
    def fail(**options):
        raise error

    monkeypatch.setattr(cache.command, "callback", fail)

    assert refusal("cache", status=status) == f"error: {line}\n"


def test_a_warning_is_one_line(monkeypatch):
    monkeypatch.setattr(cache.command, "callback", lambda **options: warnings.warn("mind this", stacklevel=1))

    assert snugnet_cli("cache") == (0, "", "warning: mind this\n")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "snugnet", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert (done.returncode, done.stderr) == (141, b"")


def test_a_table_aligns_and_keeps_names_as_text(capsys):
    output.table(["name", "n"], [["[b]\x1b\n", 1], ["x", 100]], align="<>")

    assert capsys.readouterr().out.splitlines() == ["name         n", r"[b]\x1b\n    1", "x          100"]


@pytest.mark.parametrize("closing", [">&-", ">&- 2>&- <&-"])
def test_closed_streams_are_no_error(closing):
    done = subprocess.run(
        ["sh", "-c", f'"$0" -m snugnet targets --measures {closing}', sys.executable], stderr=subprocess.PIPE
    )

    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("module", ["click", "numpy"])
def test_ctrl_c_during_an_import_is_one_line(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

class Interrupter:
    def find_spec(self, name, *rest):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("as an extension module does")

sys.meta_path.insert(0, Interrupter())
from snugnet.cli import main
main(["targets"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (130, "error: interrupted\n")
