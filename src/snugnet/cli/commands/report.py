from __future__ import annotations

from pathlib import Path

import click

from snugnet.cli import options, output


@click.command()
@options.model
@options.target
@options.require_npu
@options.as_json
def command(source: Path, target: str, require_npu: bool, as_json: bool) -> None:
    """Show where each operator of MODEL runs and why, and its pads, MACs and memory."""
    from snugnet.formats import load
    from snugnet.jobs.report import report
    from snugnet.targets import find_target
    from snugnet.targets.outlook import Outlook, require_an_npu

    found = find_target(target)
    if require_npu:
        require_an_npu(found)
    model = load(source)
    result = report(model, target=found)
    if as_json:
        output.emit_json(result.to_json())
    else:
        output.say(result)
    if require_npu:
        Outlook.of(model, found).require_npu()
