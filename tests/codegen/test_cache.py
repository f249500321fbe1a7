"""Whatever is wrong with the kernel cache costs only time."""

import contextlib
import ctypes
import errno
import os
import shutil
import stat
import subprocess
import uuid
from typing import NamedTuple
from unittest import mock

import pytest
from support.processes import in_fork, output_of, start_python

from snugnet.codegen import cache, host, jit
from snugnet.codegen.language import Function

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these are POSIX's permissions and terminals")


class Answer(NamedTuple):
    """A function that no other test has put in this process."""

    number: int
    salt: str

    def generate(self, name, isa):
        function = Function(name, isa.word, [], isa.word)
        function.leave(function.index(self.number))
        return function


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SNUGNET_CACHE", str(tmp_path / "deep" / "kernels"))
    return cache.directory()


@pytest.fixture
def compilations(folder):
    """Loads two functions as a new process would, checks what they give, and tells how many it compiled."""
    sources = [Answer(number, uuid.uuid4().hex) for number in (41, 42)]

    def load():
        addresses, compiled = jit.load(sources, host.GENERIC)
        assert [ctypes.CFUNCTYPE(ctypes.c_ssize_t)(address)() for address in addresses] == [41, 42]
        assert jit.load(sources, host.GENERIC) == (addresses, 0)
        return compiled

    return lambda: in_fork(load)


@pytest.mark.parametrize("package", ["codegen", "reference"])
def test_a_kernel_is_not_taken_from_other_code(package, monkeypatch):
    source, digest = Answer(1, ""), cache.source_digest
    before = jit.symbol(source, host.GENERIC)
    monkeypatch.setattr(cache, "source_digest", lambda name: digest(name) + b"edited" * (name == package))

    assert jit.symbol(source, host.GENERIC) != before


def test_a_kernel_is_compiled_once_and_kept_privately(folder, compilations):
    assert [compilations(), compilations()] == [2, 0]
    assert cache.usage() == (2, sum(path.stat().st_size for path in folder.iterdir()))
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600]


def flip_a_bit(path, _):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def give_away(path, _):
    try:
        os.chown(path, os.geteuid() + 1, -1)
    except OSError:
        pytest.skip("only root can give a file away")


def link_to(path, other):
    path.unlink()
    path.symlink_to(other)


DAMAGE = {
    "empty": lambda path, _: path.write_bytes(b""),
    "truncated": lambda path, _: os.truncate(path, path.stat().st_size - 1),
    "a flipped bit": flip_a_bit,
    "another's content": lambda path, other: shutil.copyfile(other, path),
    "a link to another": link_to,
    "writable by all": lambda path, _: path.chmod(0o606),
    "writable by the group": lambda path, _: path.chmod(0o660),
    "another user's": give_away,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_entry_that_cannot_be_trusted_is_replaced(folder, compilations, damage):
    compilations()
    DAMAGE[damage](*folder.iterdir())
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("make", ["mkdir", "mkfifo"])
def test_something_else_in_an_entrys_place(folder, compilations, make):
    compilations()
    (path := next(folder.iterdir())).unlink()
    getattr(os, make)(path)
    assert compilations() == 1


def test_a_file_in_the_folders_place(folder, compilations):
    folder.parent.mkdir()
    folder.write_text("mine")
    assert [compilations(), compilations(), cache.usage()] == [2, 2, (0, 0)]
    cache.clear()
    assert folder.read_text() == "mine"


def test_a_read_only_cache_is_read_and_left_alone(folder, compilations):
    compilations()
    next(folder.iterdir()).unlink()
    real_open = os.open

    def open_for_reading(path, flags, *rest):
        # Permissions would not stop root.
        if flags & os.O_WRONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, flags, *rest)

    with mock.patch("os.open", open_for_reading):
        assert [compilations(), compilations()] == [1, 1]


def test_a_write_that_runs_out_of_room_leaves_nothing(folder, compilations):
    import resource

    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        return compilations()

    assert in_fork(with_little_room) == 2
    assert list(folder.iterdir()) == []


def test_the_entries_that_were_used_longest_ago_make_room(folder, compilations):
    folder.mkdir(parents=True)
    for age in (1, 2, 3):
        cache.KERNELS.write(f"old{age}", b"")
        os.truncate(path := next(folder.glob(f"old{age}*")), cache.KERNELS.max_bytes // 2)
        os.utime(path, (1e9 - age, 1e9 - age))
    assert [compilations(), compilations()] == [2, 0]
    assert [path.stem for path in folder.glob("old*")] == ["old1"]
    assert cache.usage()[1] <= cache.KERNELS.max_bytes


def test_clearing_takes_only_kernels(folder, compilations):
    compilations()
    (folder / "notes.txt").write_text("mine")
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert compilations() == 2


OPEN_SESSION = """
    import sys, time
    from snugnet.codegen import compiler
    from support.native import checked_session

    compile = compiler.object_code
    compiler.object_code = lambda *arguments: time.sleep(float(sys.argv[1])) or compile(*arguments)
    print("ready", flush=True)
    sys.stdin.read()
    lines = ["x = input : i8[1,4,4,4] q(0.1, 0)", "y = max_pool x window=(2,2)", "z = add y y", "t = abs x"]
    print(checked_session("\\n".join([*lines, "return z, t"])).stats.compilations)
"""


def test_two_processes_fill_the_cache_at_once(folder):
    source, sink = os.pipe()
    processes = [start_python(OPEN_SESSION, 0, stdin=source) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    os.close(sink)
    assert sum(int(output_of(process)) for process in processes) >= cache.usage()[0] == len(list(folder.iterdir()))
    assert output_of(start_python(OPEN_SESSION, 0, stdin=source)).split() == ["ready", "0"]
    os.close(source)


def test_slow_compiling_shows_progress_on_a_terminal(folder):
    def on_terminal():
        screen, terminal = os.openpty()
        options = {"environment": {"TERM": "xterm"}, "stdin": subprocess.DEVNULL, "stderr": terminal}
        process = start_python(OPEN_SESSION, 1.05, **options)
        os.close(terminal)
        shown = b""
        # Linux reports the other end's closing as an error.
        with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):
            while piece := stream.read(4096):
                shown += piece
        output_of(process)
        return shown

    assert b"Compiling kernels" in on_terminal()
    assert on_terminal() == b""


def test_kernels_compile_after_the_main_thread_has_ended(folder):
    code = """
        import threading
        from support.native import checked_session

        def late():
            threading.main_thread().join()
            print(checked_session("x = input : i8[5] q(0.1, 0)\\ny = add x x\\nreturn y").stats.compilations > 0)

        threading.Thread(target=late).start()
    """
    assert output_of(start_python(code)) == "True\n"
