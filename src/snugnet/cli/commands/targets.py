from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import click

from snugnet.cli import options, output
from snugnet.errors import printable

if TYPE_CHECKING:
    from snugnet.targets import Target


@click.command()
@click.argument("names", metavar="[TARGET]...", nargs=-1)
@click.option("--measures", is_flag=True, help="List what the limits in a target file can ask about an operator.")
@options.as_json
def command(names: tuple[str, ...], measures: bool, as_json: bool) -> None:
    """List the targets and their limits. A TARGET is a name from that list, or a TOML file of your own."""
    from snugnet.targets import available, find_target
    from snugnet.targets.measures import MEASURES

    if measures:
        meanings = {name: measure.meaning for name, measure in MEASURES.items()}
        if as_json:
            output.emit_json(meanings)
        else:
            output.table(("measure", "meaning"), meanings.items())
        return
    targets = [find_target(name) for name in names] or available()
    if as_json:
        output.emit_json([target.to_dict() for target in targets])
        return
    output.table(("target", "description"), ((target.name, target.description) for target in targets))
    alike: dict[object, list[Target]] = {}
    for target in targets:
        if target.has_npu:
            alike.setdefault((target.operators, target.limits), []).append(target)
    for group in alike.values():
        output.say()
        output.heading(", ".join(target.name for target in group))
        _show_limits(group[0])


def _show_limits(target: Target) -> None:
    if target.note:
        _paragraph(target.note, "  ")
    _paragraph(f"operators: {', '.join(target.operators)}", "  ")
    for limit in target.limits:
        _paragraph(f"{', '.join(limit.operators) or 'every operator'}: {limit.rule}", "  ")
        _paragraph(limit.reason, "      because ")


def _paragraph(text: str, lead: str) -> None:
    output.say(textwrap.fill(printable(text), 110, initial_indent=lead, subsequent_indent="    "))
