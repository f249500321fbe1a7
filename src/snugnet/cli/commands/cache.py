from __future__ import annotations

import click

import snugnet
from snugnet.cli import options, output


@click.command()
@click.option("--clear", is_flag=True, help="Delete the kernels and plans. They are made again when needed.")
@options.as_json
def command(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled kernels and plans. SNUGNET_CACHE moves it."""
    usage = snugnet.cache(clear=clear)
    if as_json:
        output.emit_json(usage.to_json())
    else:
        output.say(usage)
