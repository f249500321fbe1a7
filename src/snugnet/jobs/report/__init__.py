"""A model's report, as text, JSON or a page."""

from __future__ import annotations

from snugnet import files, formats
from snugnet.errors import InputError
from snugnet.ir import Model
from snugnet.jobs.arguments import preference, require_model
from snugnet.jobs.report.findings import Findings, Subject
from snugnet.jobs.report.survey import survey
from snugnet.jobs.report.text import as_text
from snugnet.targets import TargetLike, find_target
from snugnet.targets.outlook import Outlook

__all__ = ["Report", "report"]


class Report(Findings):
    def to_html(self, *, title: str = "Model") -> str:
        """One page that works offline. It also shows what `optimize` would change, and so takes as long as that."""
        from snugnet.jobs.report.html import as_html

        return as_html(self, title)

    def _repr_html_(self) -> str:
        from snugnet.jobs.report.html import as_frame

        return as_frame(self.to_html())

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return f"<snugnet report for {self.target}: {len(self.operators)} operators>"


def report(
    model: Model,
    *,
    target: TargetLike = "cpu",
    require_npu: bool = False,
    html: files.PathLike | None = None,
    prefer: str | None = None,
    profile: bool = False,
    cpu: str | None = None,
    ram: int | None = None,
    io_in_arena: bool = False,
) -> Report:
    """Predict what `target`'s compiler will make of the model as it is. The compiler is not run.

    With `require_npu`, raises VerificationError if any operator stays on the CPU. `html` is a file to write the
    report's page to. The page shows what `optimize` would do with `prefer`, and with `profile` each layer's time here.
    With `cpu`, the report's `firmware` has each layer's flash, RAM and instructions in an export for it, which
    takes `prefer`, `ram` and `io_in_arena`.
    """
    require_model(model, "report")
    if cpu is None and (ram is not None or io_in_arena or prefer == "balance"):
        raise InputError("a limit on RAM, inputs in the arena and the preference 'balance' need a CPU to export for")
    export = (
        None if cpu is None else {"cpu": cpu, "prefer": prefer or "balance", "ram": ram, "io_in_arena": io_in_arena}
    )
    wish = preference("speed" if prefer in (None, "balance") else str(prefer))
    with files.guarded():
        if html is not None:
            files.refuse_overwrite(html, *formats.data_files(model))
            files.reserve(html)
        outlook = Outlook.of(model, find_target(target))
    if require_npu:
        outlook.require_npu()
    result = Report(**vars(survey(outlook, Subject(model, outlook.target, wish, profile, export))))
    if html is not None:
        files.write_bytes(html, result.to_html().encode())
    return result
