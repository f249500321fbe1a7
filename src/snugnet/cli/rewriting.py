"""What the commands that turn one model file into another share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from snugnet.cli import output

if TYPE_CHECKING:
    from snugnet.ir import Model
    from snugnet.jobs.compile import CompiledModel
    from snugnet.jobs.convert import Converted
    from snugnet.jobs.optimize import Rewritten


def rewrite_file(
    source: Path,
    destination: Path,
    job: Callable[[Model], Rewritten | Converted | CompiledModel],
    as_json: bool,
    *,
    converts: bool = False,
) -> None:
    from snugnet.formats import check_name, load, save

    model = load(source)
    if not converts:
        check_name(model, destination)
    result = job(model)
    del model  # Saving needs the memory.
    save(result.model, destination)
    if as_json:
        output.emit_json(result.report.to_json())
    else:
        output.say(f"{result.report}\nWrote {destination}.")
