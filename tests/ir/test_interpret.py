from algsimp.ir.interpret import evaluate_nodes
from algsimp.read.text.reader import read_text

SHARED, TOTAL = read_text("t = exp(x)\n(t, sin(t) + cos(t))").outputs


def spelled(node, operands):
    return f"{node.op}({', '.join(sorted(operands))})"


def test_only_the_roots_are_kept_unless_asked():
    assert set(evaluate_nodes([SHARED, TOTAL], spelled)) == {SHARED, TOTAL}
    assert len(evaluate_nodes([TOTAL], spelled, keep=True)) == 5


def test_known_values_are_leaves_and_are_never_dropped():
    assert evaluate_nodes([TOTAL], spelled, {SHARED: "t"}) == {SHARED: "t", TOTAL: "add(cos(t), sin(t))"}


def test_a_shared_node_is_visited_once():
    visited = []
    evaluate_nodes([TOTAL, TOTAL], lambda node, operands: visited.append(node))
    assert len(visited) == len(set(visited)) == 5
