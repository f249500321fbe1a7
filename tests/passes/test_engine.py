import pytest

from snugnet.ir import ops, validate
from snugnet.ir.text import outline, parse, show
from snugnet.passes.engine import Declined, apply_rules, rewrite, rule


def graph_of(*lines):
    return parse("\n".join(["x = input : f32[4]", *lines]))


def rewritten(rules, *lines):
    graph, trace = rewrite(graph_of(*lines), rules)
    validate(graph)
    return graph, trace


@rule(ops.Unary)
def cancel_negations(op, edit):
    inner = op.input.producer
    if op.function != "neg" or inner is None or inner.kind != "neg":
        return None
    return edit.forward(op.output, inner.input, note="twice negated")


@rule(ops.Unary)
def drop_sign_before_abs(op, edit):
    inner = op.input.producer
    if op.function != "abs" or inner is None or inner.kind != "neg":
        return None
    if edit.only_reader(op.input) is None:
        return Declined(f"{op.input.name} has other readers", about=inner)
    return edit.update(op, input=inner.input)


@rule(ops.Unary)
def spell_out_square(op, edit):
    if op.function != "square":
        return None
    negated = edit.emit(ops.Unary([op.input], function="neg"), "negated")
    return edit.replace(op, ops.Binary([negated, negated], function="mul"))


def test_rules_run_until_none_applies_and_dead_operators_go():
    lines = "a = neg x", "b = neg a", "c = neg b", "unread = tanh x", "y = abs c", "return y"
    graph, trace = rewritten([cancel_negations, drop_sign_before_abs], *lines)

    assert outline(graph) == ["y = abs x"]
    assert [(event.rule, event.text) for event in trace.applied] == [
        ("cancel_negations", "twice negated"),
        ("drop_sign_before_abs", ""),
    ]


def test_rewrite_leaves_its_argument_alone():
    graph = graph_of("y = square x", "return y")
    before = show(graph)
    assert outline(rewrite(graph, [spell_out_square])[0]) == ["negated = neg x", "y = mul negated negated"]
    assert show(graph) == before


def test_new_operators_are_rewritten_too():
    graph, _ = rewritten([spell_out_square, cancel_negations], "a = neg x", "y = square a", "return y")
    assert outline(graph) == ["y = mul x x"]


def test_an_opaque_operator_stays_though_nothing_reads_it():
    graph, _ = rewritten([], "a = neg x", "b = opaque a type_name=Print", "return x")
    assert [op.kind for op in graph] == ["neg", "Print"]


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (["s = relu x", "a = neg s", "y = neg a", "z = tanh s", "return y, z"], ["y = relu x", "z = tanh y"]),
        (["a = neg x", "y = neg a", "return y"], ["y = identity x"]),
        (["s = relu x", "a = neg s", "y = neg a", "return y, s"], ["s = relu x", "y = identity s"]),
    ],
)
def test_an_output_keeps_its_name_when_it_is_forwarded(lines, wanted):
    graph, _ = rewritten([cancel_negations], *lines)
    assert outline(graph) == wanted
    assert graph.outputs[0].name == "y"


def test_one_output_of_several_can_be_forwarded():
    @rule(ops.Split)
    def forward_whole_part(op, edit):
        return edit.forward(op.output, op.input) if edit.is_output(op.output) else None

    graph, _ = rewritten([forward_whole_part], "y, rest = split x axis=0 parts=(4,0)", "return y, rest")
    assert [(op.kind, [value.name for value in op.outputs]) for op in graph] == [
        ("identity", ["y"]),
        ("split", ["y_1", "rest"]),
    ]


def test_known_outputs_become_constants_and_their_readers_are_tried_again():
    @rule(ops.Unary)
    def fold_negation(op, edit):
        return None if op.input.data is None else edit.make_constants(op, [-op.input.data])

    graph, _ = rewritten([fold_negation], "c = const 3 : f32[1]", "a = neg c", "b = neg a", "y = add x b", "return y")
    assert outline(graph) == ["y = add x b"]
    assert graph.ops[0].inputs[1].array.tolist() == [3]


def test_a_reason_is_filed_under_its_rule_and_the_operator_that_stays():
    graph, trace = rewritten([drop_sign_before_abs], "a = neg x", "y = abs a", "return y, a")
    assert trace.reasons(drop_sign_before_abs) == trace.reasons(graph.ops[0]) == ["a has other readers"]
    assert trace.reasons(cancel_negations) == trace.reasons(graph.ops[1]) == []


def test_a_reason_that_stops_being_true_is_forgotten():
    lines = "a = neg x", "y = abs a", "b = neg a", "z = tanh b", "return y, z"
    graph, trace = rewritten([drop_sign_before_abs, cancel_negations], *lines)
    assert outline(graph) == ["y = abs x", "z = tanh x"]
    assert trace.reasons() == []


def test_a_rule_that_never_settles_is_named():
    @rule(ops.Unary)
    def fidget(op, edit):
        return edit.update(op, alpha=op.alpha + 1)

    with pytest.raises(AssertionError, match="rule fidget does not settle on neg 'y'"):
        apply_rules(graph_of("y = neg x", "return y"), [fidget])


def test_a_misspelt_attribute_is_an_error():
    @rule(ops.Unary)
    def misspell(op, edit):
        return edit.update(op, alfa=1)

    with pytest.raises(AttributeError, match="alfa"):
        apply_rules(graph_of("y = neg x", "return y"), [misspell])


def test_the_attempts_grow_linearly_with_the_graph():
    attempts = []

    @rule(ops.Op)
    def count(op, edit):
        attempts.append(op)

    graph = graph_of("return x")
    for _ in range(2000):
        graph.outputs = [graph.emit(ops.Unary(graph.outputs, function="neg"))]
    apply_rules(graph, [count, cancel_negations])

    assert [op.kind for op in graph] == ["identity"]
    assert len(attempts) < 3 * 2000
