import errno
import itertools
import os
import signal
import stat
import subprocess
import sys

import pytest

from snugnet import files
from snugnet.errors import InputError


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_pair(folder):
    with files.atomic_writers(folder / "model", folder / "data") as streams:
        for stream in streams:
            stream.write(b"new")


@pytest.mark.parametrize("old", [[], ["data"], ["model", "data"]])
def test_files_are_replaced_together_whichever_rename_fails(tmp_path, monkeypatch, old):
    before = dict.fromkeys(old, b"old")
    for name in old:
        (tmp_path / name).write_bytes(b"old")
    replace = os.replace

    def flaky(source, destination):
        if next(calls) == failing:
            raise OSError(errno.EIO, "it broke")
        replace(source, destination)
        now = contents(tmp_path)
        # What a crash at this point would leave.
        assert "model" not in now or now["model"] == now["data"]

    monkeypatch.setattr(os, "replace", flaky)
    for failing in range(len(old) + 2):  # noqa: B007
        calls = itertools.count()
        with pytest.raises(InputError, match="it broke"):
            write_pair(tmp_path)
        assert contents(tmp_path) == before
    write_pair(tmp_path)
    assert contents(tmp_path) == {"model": b"new", "data": b"new"}


@pytest.mark.parametrize(("old", "given", "new"), [(0o600, None, 0o600), (0o775, None, 0o775), (0o666, 0o600, 0o600)])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, old, given, new):
    (tmp_path / "file").touch()
    (tmp_path / "file").chmod(old)
    (tmp_path / "link").symlink_to("file")

    files.write_bytes(tmp_path / "link", b"new", given)

    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == new
    assert (tmp_path / "file").read_bytes() == b"new"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize(("moment", "left"), [("writing", b"old"), ("renaming", b"new")])
def test_a_signal_ends_the_process_and_leaves_no_part(tmp_path, number, moment, left):
    script = f"""
import os, signal
from snugnet import files
signal.signal({number}, signal.default_int_handler if {number} == signal.SIGINT else signal.SIG_DFL)
replace = os.replace
os.replace = lambda *paths: (replace(*paths), signal.raise_signal({number}))
with files.atomic_writers("model", "data") as streams:
    for stream in streams:
        stream.write(b"new")
    if {moment == "writing"}:
        signal.raise_signal({number})
"""
    for name in ("model", "data"):
        (tmp_path / name).write_bytes(b"old")

    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).returncode == -number
    assert contents(tmp_path) == {"model": left, "data": left}


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_job_does_not_write_what_it_reads_in_either_order(tmp_path, link):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_bytes(b"old")
    link(first, second)

    with files.guarded(), pytest.raises(InputError, match="second is the input file"):
        files.read_bytes(first)
        files.write_bytes(second, b"new")
    with files.guarded(), pytest.raises(InputError, match="second is the input file"):
        files.reserve(second)
        files.read_bytes(first)
    assert contents(tmp_path) == {"first": b"old", "second": b"old"}
    files.write_bytes(first, b"the next job may")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"])
def test_the_shortest_texts_are_read_right(tmp_path, encoding):
    words = ["", "a", "é", "°C", "5€", "½", "a×b", "Bär", "“x”", "<meta charset=koi8-r>é"]
    words += ["猫", "кот", "😀"] * (encoding != "cp1252")
    for text in (*words[1:], *map("\n".join, itertools.product(words, repeat=2))):
        (tmp_path / "text").write_bytes(("\ufeff" * ("16" in encoding) + text).encode(encoding))
        assert files.read_text(tmp_path / "text") == text


def test_what_is_not_text_is_refused(tmp_path):
    for content in ("cat".encode("utf-16-le"), bytes(range(256))):
        (tmp_path / "text").write_bytes(content)
        with pytest.raises(InputError, match="is not a text file"):
            files.read_text(tmp_path / "text")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_vela_and_leaves_no_folder(tmp_path, number):
    vela = f"import os, time; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid())); "
    vela += f"os.kill(os.getppid(), {number}); time.sleep(30)"
    script = f"""
import signal, sys
from snugnet.targets.ethos_u import vela
signal.signal({number}, signal.SIG_DFL)
vela.vela_command = lambda: [sys.executable, "-c", {vela!r}]
vela.run_vela(b"model", vela.VelaSettings("ethos-u55-128"))
"""
    (temporary := tmp_path / "temporary").mkdir()

    done = subprocess.run([sys.executable, "-c", script], env={**os.environ, "TMPDIR": str(temporary)})

    assert done.returncode == -number and not list(temporary.iterdir())
    assert not os.path.exists(f"/proc/{(tmp_path / 'pid').read_text()}")
