import pytest
from support.cli import refusal

from snugnet.cli import main


@pytest.fixture
def offers(monkeypatch, capfd, tmp_path):
    def complete(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("_SNUGNET_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        with pytest.raises(SystemExit, match="0"):
            main([])
        assert not list(tmp_path.iterdir())
        return capfd.readouterr().out.split()

    return complete


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("snugnet opt", ["plain,optimize"]),
        ("snugnet optimize a.tflite -o b.tflite --require", ["plain,--require-npu"]),
        ("snugnet report a.tflite --target ethos-u65", ["plain,ethos-u65-256", "plain,ethos-u65-512"]),
        ("snugnet report a.tflite --target boards/", ["file,boards/"]),
        ("snugnet export a.tflite --cpu cortex-m5", ["plain,cortex-m52", "plain,cortex-m55"]),
        ("snugnet run mo", ["file,mo"]),
    ],
)
def test_commands_options_and_values_complete(offers, line, expected):
    assert offers(line) == expected


def test_an_unknown_shell_is_named(monkeypatch):
    monkeypatch.setenv("_SNUGNET_COMPLETE", "tcsh_source")

    assert "tcsh_source" in refusal()
