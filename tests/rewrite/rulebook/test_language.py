"""What a rule file can say, seen through the answers that it gives."""

import pickle

import numpy as np
import pytest

import algsimp
from algsimp import AlgsimpError, Spec
from algsimp.rewrite.rulebook.ruleset import RuleSet

CUBE = "define cube(x) = x*x*x\nreal merge: cube(x)*cube(y) -> cube(x*y)\n"


def from_source(result):
    scope = {}
    exec(result.source(), scope)
    return scope["simplified"]


def test_a_defined_operator_is_known_to_rules_programs_and_writers():
    result = algsimp.simplify("cube(a)*cube(b)", rules=CUBE)
    assert str(result) == "cube(a*b)"
    assert str(result.to_sympy()) == "a**3*b**3"
    a, b = np.array([2.0, -1.0]), np.array([3.0, 0.5])
    for function in (result, from_source(result), pickle.loads(pickle.dumps(result))):
        assert function(a, b).tolist() == [216, -0.125]
    assert result(np.array([2]), np.array([3])).tolist() == [216]


def test_a_cost_function_sees_a_defined_operator():
    rules = "define fma(a, b, c) = a*b + c\nexact fuse: a*b + c -> fma(a, b, c)"
    result = algsimp.simplify("x*y + z", rules=rules, cost=lambda node: 1)
    assert str(result) in ("fma(x, y, z)", "fma(y, x, z)")
    assert "fma" not in str(
        algsimp.simplify("x*y + z", rules=rules, cost=lambda node: 9 if node.op == "fma" else 1)
    )


def test_a_call_means_its_body():
    rules = "define half(x) = x/2\ndefine centred(x) = half(x - mean(x))"
    result = algsimp.simplify("half(n) + centred(x)", {"n": Spec((2,), "int32"), "x": (2,)}, rules=rules)
    assert result(np.array([1, 3], "int32"), np.array([0.0, 4.0])).tolist() == [-0.5, 2.5]


def test_two_files_may_define_one_name_but_not_in_one_set():
    twice, thrice = "define f(x) = 2*x", "define f(x) = 3*x"
    assert [algsimp.simplify("f(x)", rules=rules)(1.0) for rules in (twice, thrice)] == [2, 3]
    with pytest.raises(AlgsimpError, match="already defined"):
        RuleSet.of([twice, thrice])


def test_the_checker_knows_a_defined_operator():
    with pytest.raises(AlgsimpError, match="wrong is false"):
        algsimp.simplify("cube(a)", rules=CUBE + "real wrong: cube(x + y) -> cube(x) + cube(y)")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("define exp(x) = x", "built in"),
        ("define f(x) = x + y", "y is unbound"),
        ("define f(x, x) = x", "twice"),
        ("define f(x) = f(x)", "f is not a"),
        ("define f = 3", "expected 'define"),
    ],
)
def test_a_bad_definition_is_named_with_its_place(line, message):
    with pytest.raises(AlgsimpError, match=f"(?s)<rules>:2: .*{message}"):
        RuleSet.of(f"# mine\n{line}")


@pytest.mark.parametrize(
    ("rule", "text", "answer"),
    [
        ("(a @ b) @ v -> a @ (b @ v) if vector(v)", "(A @ B) @ v", "A @ (B @ v)"),
        ("(b.T @ a.T).T -> a @ b", "exp((B.T @ A.T).T)", "exp(A @ B)"),
        ("a @ c + b @ c -> (a + b) @ c", "A @ B + C @ B", "(A + C) @ B"),
        ("sum(a @ b, axis=1) -> a @ sum(b, axis=1)", "sum(A @ B, axis=1)", "A @ sum(B, axis=1)"),
        ("sum(a @ b, axis=1) -> a @ sum(b, axis=1)", "sum(A @ B, axis=0)", "sum(A @ B, axis=0)"),
        ("(b.T @ a.T).T -> a @ b", "(B.T @ T.T).T", "(B.T @ T.T).T"),
    ],
)
def test_a_tensor_rule_matches_its_own_ranks_and_axes(rule, text, answer):
    inputs = {"A": (20, 30), "B": (30, 40), "C": (20, 30), "v": (40,), "T": (30, 30, 2)}
    result = algsimp.simplify(text, inputs, rules=f"real mine: {rule}", mode="fast")
    assert result.program.outputs == algsimp.simplify(answer, inputs, rules="none").original.outputs


@pytest.mark.parametrize(("low", "applies"), [(2, True), (0.5, False)])
def test_a_condition_compares_two_variables(low, applies):
    inputs = {"a": Spec(range=(low, 3)), "b": Spec(range=(0, 1))}
    result = algsimp.simplify("exp(abs(a - b))", inputs, rules="real m: abs(x - y) -> x - y if x > y")
    assert ("abs" not in str(result)) == applies


def test_a_partial_rule_assumes_a_comparison_and_calls_check_it():
    result = algsimp.simplify("sqrt(a - b)**2", rules="partial m: sqrt(x - y)**2 -> x - y if x >= y")
    assert result.conditions == ("a >= b",)
    with np.errstate(invalid="ignore"):
        np.testing.assert_equal(result(np.array([5.0, 1.0]), np.array([1.0, 5.0])), [4, np.nan])


def test_a_rule_that_can_never_add_anything_is_reported():
    with pytest.warns(UserWarning, match="<rules>:1: the rule swap can never add anything"):
        algsimp.simplify("a + b", rules="real swap: x + y -> y + x")


def test_another_spelling_is_added_to_the_e_graph():
    rules = "real spell: a - b -> a + -1*b\nreal turn: (a + b) + c -> a + (b + c)"
    result = algsimp.simplify("(x - s) + t", {"x": (99,), "s": (), "t": ()}, rules=rules, mode="fast")
    assert result.answer.rules_used == ("spell", "turn")


def test_a_users_rule_takes_the_place_of_a_shipped_one_of_its_name():
    [rule] = (
        r for r in RuleSet.of(["default", "real log_of_exp: x + x -> 2*x"]).rules if r.name == "log_of_exp"
    )
    assert rule.family == "user"
