"""The pipelines that suit any format. Those that end in one format are in `spelling`."""

from __future__ import annotations

from snugnet.ir import Format
from snugnet.passes.constants import CONSTANT_RULES, FILE_CONSTANT_RULES
from snugnet.passes.fusion import FUSION_RULES
from snugnet.passes.inlining import INLINING_RULES
from snugnet.passes.layout import LAYOUT_RULES
from snugnet.passes.pads import PAD_RULES, Dialect, pad_rules
from snugnet.passes.pads.dialect import Preference
from snugnet.passes.pipeline import Pipeline, Stage, rules
from snugnet.passes.qdq import collapse_qdq
from snugnet.passes.spelling.padding import padding_rule
from snugnet.passes.unrolling import unroll_recurrence

COLLAPSE_QDQ = Stage("collapse QDQ", collapse_qdq)

INLINED = Pipeline("inlined", (rules("inline", [*FILE_CONSTANT_RULES, *INLINING_RULES]),))
UNROLLED = Pipeline("unrolled", (rules("unroll", [*CONSTANT_RULES, unroll_recurrence]),))
"""Without recurrent layers, loops and branches, as far as their counts and conditions are known."""
COLLAPSED = Pipeline("collapsed", (COLLAPSE_QDQ,))
FUSED = Pipeline(
    "fused", (rules("fold constants, pads and batch norms", [*CONSTANT_RULES, *PAD_RULES, *FUSION_RULES]),)
)
"""Tensors keep their names."""
AS_COMPILED = Pipeline("as a compiler sees it", (rules("fold constants", FILE_CONSTANT_RULES), COLLAPSE_QDQ))
WITHOUT_PADS = Pipeline("without pads", (rules("fold pads", [*FILE_CONSTANT_RULES, *PAD_RULES]),))
"""The pads that are left are those that a session runs too."""


def simplification(format: Format, prefer: Preference, move_transposes: bool) -> Pipeline:
    """Every rewrite that suits any target, for a file that keeps its format."""
    chosen = [*FILE_CONSTANT_RULES, *pad_rules(Dialect.of(format, prefer)), *LAYOUT_RULES * move_transposes]
    return Pipeline("simplified", (rules("spell padding", [padding_rule(format, prefer)]), rules("fold", chosen)))
