"""What the top level offers."""

import inspect

import pytest

import snugnet
from snugnet.cli.commands import SUMMARIES


@pytest.mark.parametrize("name", SUMMARIES)
def test_each_command_is_a_function_whose_result_type_is_at_the_top_level(name):
    function = getattr(snugnet, name)
    result = inspect.signature(function).return_annotation.removeprefix("list[").removesuffix("]")

    assert getattr(snugnet, result).__name__ == result


def test_a_star_import_hides_no_builtin():
    names = {}
    exec("from snugnet import *", names)

    assert "Session" in names and not names.keys() & names["__builtins__"].keys()


def test_the_cache_is_measured_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("SNUGNET_CACHE", str(tmp_path))
    (tmp_path / "a.kernel").write_bytes(bytes(100))

    assert (snugnet.cache().files, snugnet.cache().bytes, snugnet.cache().directory) == (1, 100, tmp_path)
    assert snugnet.cache(clear=True).to_json() == {
        "directory": str(tmp_path),
        "files": 1,
        "bytes": 100,
        "removed": True,
    }
    assert snugnet.cache().files == 0
