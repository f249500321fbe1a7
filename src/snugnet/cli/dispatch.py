"""Finds a command and runs it. Every failure leaves here as one line and an exit status."""

from __future__ import annotations

import os
import sys
import warnings
from importlib import import_module

import click

from snugnet import __version__, files
from snugnet.cli import output
from snugnet.cli.commands import SUMMARIES
from snugnet.errors import InputError, SnugnetError

# What a shell reports for a process that the signal ended.
_PIPE_CLOSED = 141
_COMPLETE = "_SNUGNET_COMPLETE"


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in SUMMARIES:
            from difflib import get_close_matches

            guesses = [f" Did you mean {name!r}?" for name in get_close_matches(cmd_name, SUMMARIES, 1)]
            ctx.fail(f"No such command {cmd_name!r}.{''.join(guesses)}")
        command: click.Command = import_module(f"snugnet.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="snugnet %(version)s")
def _snugnet() -> None:
    """A compiler and runtime for quantised neural networks on edge hardware."""


def exit_status(arguments: list[str]) -> int:
    try:
        if request := os.environ.get(_COMPLETE):
            return _complete(request)
        with warnings.catch_warnings(), files.guarded():
            warnings.showwarning = lambda message, *details: output.warn(str(message))
            with _snugnet.make_context("snugnet", arguments or ["--help"]) as context:
                _snugnet.invoke(context)
        return 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        where = getattr(error, "ctx", None)
        hint = f" See '{where.command_path} --help'." if where else ""
        return _failure(error.format_message() + hint, SnugnetError.exit_status)
    except SnugnetError as error:
        return _failure(str(error), error.exit_status)
    except MemoryError:
        return _failure("there is not enough memory", SnugnetError.exit_status)
    except BrokenPipeError:
        _discard("stdout", "stderr")
        return _PIPE_CLOSED
    except OSError as error:
        _discard("stdout")
        subject = f"{error.filename}: " if error.filename else ""
        return _failure(f"{subject}{error.strerror or error}", SnugnetError.exit_status)


def _complete(request: str) -> int:
    from click.shell_completion import shell_complete

    if shell_complete(_snugnet, {}, "snugnet", _COMPLETE, request):
        raise InputError(f"{_COMPLETE} is {request!r}; it must be bash_source, zsh_source or fish_source")
    return 0


def _failure(message: str, status: int) -> int:
    try:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {output.one_line(message)}", err=True)
    except OSError:
        _discard("stderr")
    return status


def _discard(*streams: str) -> None:
    """Python flushes these streams as it exits, which would fail a second time."""
    for name in streams:
        setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
