"""What a shell offers for the values of options. Each imports what it lists only when asked."""

from __future__ import annotations

import click
from click.shell_completion import CompletionItem


def targets(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from snugnet.targets import available

    names = [CompletionItem(target.name) for target in available() if target.name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


def cpus(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from snugnet.codegen.cpus import CPUS

    return [CompletionItem(name) for name in CPUS if name.startswith(typed)]
