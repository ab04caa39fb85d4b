"""What the e-graph knows of its classes, and what it says an answer rests on."""

import gc
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.ir.printer import program_text
from algsimp.options import Options
from algsimp.read.text.reader import read_text
from algsimp.rewrite.passes.search import search


def test_a_term_that_a_rule_made_has_facts():
    rules = "real a: sqrt(exp(x)) -> abs(exp(0.5*x))\nreal b: abs(x) -> x if x >= 0"
    result = algsimp.simplify(
        "sqrt(exp(y))", rules=rules, cost=lambda n: {"absolute": 99, "sqrt": 5}.get(n.op, 1)
    )
    assert str(result) == "exp(0.5*y)"


def test_a_class_has_the_facts_of_all_its_terms():
    rules = """real a: cosh(x)**2 - 1 -> sinh(x)**2
               real b: sinh(x)**2 -> 0.5*(cosh(2*x) - 1)
               real c: abs(x) -> x if x >= 0"""
    result = algsimp.simplify("abs(cosh(y)**2 - 1), cosh(y)**2", rules=rules, mode="fast")
    assert "abs" not in str(result)


def test_a_term_that_a_rule_made_folds():
    rules = ["fold_constants", "real a: sin(x + y) -> sin(x)*cos(y) + cos(x)*sin(y)", "units"]
    result = algsimp.simplify("sin(x + 0.5)*sin(x)*cos(x)", rules=rules)
    assert "0.479" in str(result)


@pytest.mark.parametrize(
    ("text", "cost"), [("(x*u)*v", 600 + 30), ("((x + u) + y) + v", 2 * 600 + 30), ("(x*u + c)*v", 3 * 600)]
)
def test_rules_alone_reorder_by_shape(text, cost):
    inputs = {"x": (20, 30), "y": (20, 30), "u": (30,), "v": (30,), "c": (20, 1)}
    assert algsimp.simplify(text, inputs, rules="rules").cost_after <= cost


@pytest.mark.parametrize(
    ("text", "credited"),
    [
        ("exp(x)*exp(y) + sin(z)/cos(z)", {"merge_exps", "tan_quotient"}),
        ("exp(x)*exp(y) + sin(-z)", {"merge_exps"}),
        ("tanh(z) + log(sqrt(x))", {"log_of_root"}),
    ],
)
def test_only_rules_that_led_to_the_answer_get_credit(text, credited):
    assert set(algsimp.simplify(text, rules="rules", mode="fast").answer.rules_used) == credited


def test_a_rule_whose_term_was_only_a_stepping_stone_gets_credit():
    rules = """real a: tanh(x) -> sinh(x)/cosh(x)
               real b: sinh(x)/cosh(x)*cosh(x) -> sinh(x)
               real c: cosh(x) -> cosh(-x)"""
    assert algsimp.simplify("tanh(y)*cosh(y)", rules=rules).answer.rules_used == ("a", "b")


def test_a_fact_of_the_domain_becomes_a_condition_only_if_it_is_used():
    assert algsimp.simplify("abs(x) + sqrt(x)").conditions == ("x >= 0",)
    assert algsimp.simplify("exp(x)*exp(y) + sqrt(x)").conditions == ()


@pytest.mark.parametrize(
    "text",
    ["abs(x) + fmax(sqrt(x), 0)", "fmax(exp(log(x)), -5)", "(abs(x), sqrt(x))", "abs(x)[::-1] + sqrt(x)"],
)
@np.errstate(all="ignore")
def test_no_fact_comes_from_a_nan_that_can_be_hidden(text):
    result, arrays = algsimp.simplify(text, {"x": (2,)}), {"x": np.array([-2.0, 3.0])}
    np.testing.assert_allclose(interpret(result.program, arrays), interpret(result.original, arrays))


@pytest.mark.parametrize("text", ["abs(x) + sqrt(x)", "exp(2*log(x))", "x/x", "log(x*y) - log(y)", "x**y*x"])
def test_an_unconditional_search_assumes_nothing(text):
    answer = search(read_text(text), Options(unconditional=True))
    assert answer.cost_after == answer.cost_before and not answer.conditions


def test_an_unconditional_search_keeps_what_needs_no_condition():
    answer = search(read_text("exp(log(x)) + tan(y)*cos(y)"), Options(unconditional=True))
    assert "log" in program_text(answer.program) and "tan" not in program_text(answer.program)


def test_a_rule_matches_across_a_longer_chain():
    text, rules = "y*tan(x)*z*cos(x)", ["tan_times_cos"]
    assert "tan" in str(algsimp.simplify(text, rules=rules, mode="fast"))
    assert "tan" not in str(algsimp.simplify(text, rules=[*rules, "match_in_chains"], mode="fast"))


def test_a_match_across_a_chain_does_not_overflow_or_split_a_difference():
    big = {"x": np.array([360.0]), "y": np.array([360.0]), "z": np.array([1e-30])}
    assert np.isfinite(interpret(algsimp.simplify("exp(x)*z*exp(y)").program, big)[0])
    assert "cosh(x) - m" in str(algsimp.simplify("(cosh(x) - m) + sinh(x)", rules="-sympy_proposals"))


def test_a_logarithm_undoes_an_exponential_across_a_widening_cast():
    result = algsimp.simplify("log(exp(x)/s)", {"x": Spec((9,), "float32"), "s": Spec((), "float64")})
    assert "exp" not in str(result)


def test_the_process_is_left_as_it_is(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    collecting = set()
    result = algsimp.simplify("exp(a)*exp(b)", cost=lambda node: collecting.add(gc.isenabled()) or 1)
    assert (str(result), collecting) == ("exp(a + b)", {True})


def test_egglog_is_not_imported_where_no_rule_can_gain():
    script = "import sys, algsimp; algsimp.simplify('a*x + b*x + sin(y)'); print('egglog' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_only_the_bindings_of_egglog_load_until_the_user_imports_it():
    script = (
        "import sys, algsimp; print(algsimp.simplify('2*sin(x)*cos(x)'), 'egglog.egraph' in sys.modules);"
        "import egglog; print(egglog.EGraph().extract(egglog.i64(1) + 2), egglog.bindings.EGraph.__name__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == ["sin(2*x) False", "i64(3) EGraph"]


def test_a_rule_is_not_read_until_a_program_has_its_functions():
    script = (
        "import algsimp; from algsimp.rewrite.rulebook.ruleset import shipped; algsimp.simplify('a*sin(y)');"
        "print(*[rule.name for rule in shipped().rules if 'left' in vars(rule)])"
    )
    read = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "sin_odd" in read and "sinh_odd" not in read


def test_a_dearer_right_side_that_shares_nothing_starts_no_egraph():
    def applied(text):
        events = []
        search(read_text(text), Options(observer=lambda event, data: events.append((event, data))))
        return {name for event, data in events if event == "saturation" for name in data.matches}

    assert not applied("z*sin(x + y)")
    assert "sin_of_sum" in applied("z*sin(x + y), sin(x), cos(x), sin(y), cos(y)")


@pytest.mark.parametrize("divisor", ["maximum(0, x)", "maximum(x, 0)", "abs(x)", "abs(x*y)", "exp(log(x))"])
@np.errstate(all="ignore")
def test_a_pole_sees_the_sign_of_zero_that_numpy_gives_it(divisor):
    result = algsimp.simplify(f"arctan(1/{divisor}) + sqrt(x)*sqrt(y)")
    arrays = {"x": np.array([-0.0, 0.0, 2.0, 2.0]), "y": np.array([1.0, 1.0, -0.0, 1.0])}
    np.testing.assert_allclose(interpret(result.program, arrays), interpret(result.original, arrays))


def test_a_users_rule_acts_before_sympy_is_asked():
    rules = ["default", "real secant: sqrt(1 + tan(x)**2) -> 1 / abs(cos(x))"]
    assert algsimp.simplify("sqrt(1 + tan(slope)**2)", rules=rules).answer.rules_used == ("secant",)


def test_a_rule_of_the_first_release_can_still_be_named():
    assert str(algsimp.simplify("x**a*x**b", rules="merge_any_powers")) == "x**(a + b)"


def test_a_rule_that_is_read_midway_sees_the_literals_already_there():
    rules = """real a: cosh(x) -> 1 / (1 / cosh(x))
               real b: 1 / cosh(x) -> tanh(x) / sinh(x) if x > 0
               real c: 7 * (1 / (tanh(x) / sinh(x))) -> 7 * sinh(x) / tanh(x) if x > 0"""
    result = algsimp.simplify(
        "7*cosh(y)",
        {"y": Spec(range=(1, 2))},
        rules=rules,
        cost=lambda node: {"cosh": 99, "multiply": 2}.get(node.op, 1),
    )
    assert result.answer.rules_used == ("a", "b", "c")


def test_what_feeds_a_fixed_value_is_not_paid_for_twice():
    angles = {name: Spec((100,), range=(-1.5, 1.5)) for name in "abc"}
    text = "u = sin(a)*cos(b) + cos(a)*sin(b)*cos(c)\narctan2(sin(b)*cos(a), cos(b) - sin(a)*sin(arcsin(u)))"
    assert "arcsin" not in str(algsimp.simplify(text, angles))


def test_a_large_program_is_matched_again_around_what_merged():
    filler = " + ".join(f"tanh({k}*z + w)" for k in range(2, 130))
    result = algsimp.simplify(f"({filler}), arcsinh(tanh(x)*cosh(x))", rules="-sympy_proposals")
    assert {"tanh_times_cosh", "arcsinh_of_sinh"} <= set(result.answer.rules_used)


def saturations(text, inputs=None):
    events = []
    search(read_text(text, inputs), Options(observer=lambda event, data: events.append((event, data))))
    return [data for event, data in events if event == "saturation" and data.matches]


def test_a_trade_of_forms_on_a_negligible_part_starts_no_egraph():
    small = {"s": algsimp.Spec((100,), range=(1, 2)), "k": algsimp.Spec((50, 1), range=(1, 2))}
    assert saturations("log(s/k)*x", {**small, "x": (50, 100)})
    assert not saturations("log(s/k)*x", {**small, "x": (10_000, 50, 100)})


def test_an_identity_on_a_negligible_part_still_applies():
    assert str(algsimp.simplify("x + sinh(arcsinh(a))", {"x": (10**6,), "a": ()})) in ("x + a", "a + x")


def test_a_large_egraph_stops_after_an_iteration_that_gains():
    text = " + ".join(f"erf(a{k}*b{k})*cos(exp(c{k})*exp(d{k}))" for k in range(8))
    first = saturations(text)[0]
    assert len(first.sizes) == 2
    assert str(algsimp.simplify(text)).count("exp") == 8


@pytest.mark.parametrize(
    "text", ["exp(x - 1000)", "exp(1000 - x)", "exp2(x - 1100)*exp2(100)", "10**(x - 1000)", "cosh(x - 1000)"]
)
def test_fast_mode_splits_off_no_constant_that_leaves_the_range(text):
    x = np.array([999.0, 1000.5])
    np.testing.assert_allclose(algsimp.simplify(text, mode="fast")(x), eval(text, {**vars(np), "x": x}))
