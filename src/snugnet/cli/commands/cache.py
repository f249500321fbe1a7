from __future__ import annotations

import click

from snugnet.cli import output


@click.command()
@click.option("--clear", is_flag=True, help="Delete the kernels and images. They are made again when needed.")
def command(clear: bool) -> None:
    """Show or clear the cache of compiled kernels and planned images. SNUGNET_CACHE moves it."""
    from snugnet.codegen import cache

    files, size = cache.usage()
    if clear:
        cache.clear()
        files_left, size_left = cache.usage()
        files, size = files - files_left, size - size_left
    output.say(f"{cache.directory()}: {'removed ' * clear}{files:,} files, {size / 2**20:.1f} MiB")
