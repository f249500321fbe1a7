"""The option --outputs, which takes several values."""

from __future__ import annotations

import click

_FLAG = "--outputs"

outputs = click.option(
    _FLAG,
    metavar="NAME...",
    multiple=True,
    callback=lambda context, option, names: names or None,
    help="End the model at these tensors, and drop what follows. Every word up to the next option is a name.",
)
"""outputs: tuple[str, ...] | None. The command must be a `Command`."""


class Command(click.Command):
    """Click takes one value for each mention of an option, so the flag is repeated."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            is_further_name = spelled[-2:-1] == [_FLAG] and not word.startswith("-")
            spelled += [_FLAG, word] if is_further_name else [word]
        return super().parse_args(ctx, spelled)
