from __future__ import annotations

from pathlib import Path

import click

from snugnet import files
from snugnet.cli import completion, options, output
from snugnet.cli.sizes import parse_size


@click.command()
@options.model
@options.target
@click.option(
    "--cpu",
    shell_complete=completion.cpus,
    help="Add each layer's flash, RAM and instructions in an export for this CPU, such as cortex-m4.",
)
@click.option("--ram", metavar="SIZE", callback=parse_size, help="With --cpu: as for export.")
@click.option("--io-in-arena", is_flag=True, help="With --cpu: as for export.")
@options.require_npu
@options.as_json
@click.option("--html", type=options.OUTPUT, help="Write an interactive page, with what optimize would change.")
@click.option("--profile", is_flag=True, help="With --html: measure each layer's time on this CPU.")
@click.option(
    "--prefer",
    type=click.Choice(["speed", "balance", "memory"]),
    help="With --cpu: as for export. With --html: as for optimize.",
)
def command(
    source: Path,
    target: str,
    cpu: str | None,
    ram: int | None,
    io_in_arena: bool,
    require_npu: bool,
    as_json: bool,
    html: Path | None,
    profile: bool,
    prefer: str | None,
) -> None:
    """Show where each operator of MODEL runs and why, and its pads, MACs and memory."""
    from snugnet.formats import load
    from snugnet.jobs.report import report
    from snugnet.targets import find_target
    from snugnet.targets.outlook import Outlook, require_an_npu

    if html is None and (profile or (cpu is None and prefer == "memory")):
        raise click.UsageError("--profile and --prefer apply to the page that --html writes; --prefer also to --cpu.")
    found = find_target(target)
    if require_npu:
        require_an_npu(found)
    model = load(source)
    result = report(model, target=found, prefer=prefer, profile=profile, cpu=cpu, ram=ram, io_in_arena=io_in_arena)
    if html is not None:
        files.write_bytes(html, result.to_html(title=source.name).encode())
    if as_json:
        output.emit_json(result.to_json())
    else:
        output.say(result if html is None else f"Wrote {html}.")
    if require_npu:
        Outlook.of(model, found).require_npu()
