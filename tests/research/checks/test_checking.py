import sys

import pytest

import algsimp
from algsimp import AlgsimpError, research
from algsimp.ir.printer import program_text
from algsimp.research import RuleSet
from algsimp.research.checks.proofs import prove
from algsimp.rewrite.rulebook.grammar import parse_rules


def verdict(line, **options):
    (only,) = research.check(line, **options)
    return only


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("real a: sqrt(x*x) -> x", "refuted"),
        ("real a: log(x*y) -> log(x) + log(y)", "refuted"),
        ("exact a: x + 0 -> x", "refuted"),
        ("partial a: log(x*y) <-> log(x) + log(y)", "refuted"),
        ("real a: sqrt(x*x) -> x  if x >= 0", "proved"),
        ("real a: log(x*y) <-> log(x) + log(y)  if x > 0 and y > 0", "proved"),
        ("real a: tanh(x) -> 2*sigmoid(2*x) - 1", "proved"),
        ("exact a: ~(p & q) -> ~p | ~q", "proved"),
        ("exact a: x * 2 -> x + x", "tested"),
        ("real a: log2(x) -> log(x) * 1.4426950408889634", "tested"),
        ("real a: mean(x * s) -> mean(x) * s  if scalar(s)", "tested"),
        ("real a: abs(x) -> x  if x > 1 and x < 0", "untested"),
    ],
)
def test_verdicts(line, word):
    assert verdict(line, seconds=30).verdict == word
    assert research.check(line, seconds=0).passed == (word in ("proved", "tested"))


@pytest.mark.parametrize(
    "text",
    [
        "sqrt(x*x) -> x",
        "abs(x) -> x  if x > -1",
        "abs(x) -> x  if abs(x) > 1",
        "sign(x) -> 1  if x >= 0",
        "x + 1e-30 -> x",
    ],
)
def test_the_prover_alone_accepts_no_false_rule(text):
    assert not prove(parse_rules(f"real a: {text}")[0], 30)


def test_a_proof_gives_up_in_time():
    tracer = sys.gettrace()
    assert not prove(parse_rules("real a: sin(2*x) -> 2*sin(x)*cos(x)")[0], 0)
    assert sys.gettrace() is tracer


def test_derivable_rules_are_reported():
    others = "real merge: exp(x)*exp(y) -> exp(x + y)\nreal undo: log(exp(x)) -> x"
    line = "real a: log(exp(x) * exp(y)) -> y + x"
    assert set(verdict(line, alongside=others).derived_by) == {"merge", "undo"}
    assert not verdict(line, alongside="none").derived_by
    assert not verdict("real a: exp(x + y) -> exp(x)*exp(y)", alongside=others).derived_by
    assert verdict("real a: (x*y)*z -> x*(y*z)", alongside="steps").derived_by == ("normal forms",)


def test_a_derivation_needs_its_conditions():
    others = "real plain: abs(x) -> x  if x >= 0"
    assert verdict("real a: abs(x)*y -> x*y  if x > 1", alongside=others).derived_by == ("plain",)
    assert not verdict("real a: abs(x)**2 -> x**2", alongside=others).derived_by


@pytest.mark.parametrize("family", RuleSet.of().families)
def test_a_sample_of_each_shipped_family_passes(family):
    """Each rule is tested at its tier elsewhere. This takes every kind of rule through the whole check."""
    assert research.check(RuleSet(RuleSet.of(family).rules[::8]), seconds=0).passed


def test_a_defined_operator_is_proved_and_measured():
    rules = "define cube(x) = x*x*x\nreal merge: cube(x)*cube(y) -> cube(x*y)\n"
    corpus = {"program": "cube(a)*cube(b)"}
    assert research.check(rules, seconds=30)["merge"].verdict == "proved"
    assert research.stats(corpus, rules).rules[0].credited == 1
    assert research.ablate(corpus, rules, by="rule", workers=1).effects[0].dearer == 1


def test_a_false_rule_does_not_slip_through_simplify():
    with pytest.raises(AlgsimpError, match="the rule root is false"):
        algsimp.simplify("sqrt(x*x)", rules=["default", "real root: sqrt(x*x) -> x"])


def test_a_rule_that_drops_a_variable_keeps_its_nan():
    line = "real one: sin(x)**2 + cos(x)**2 -> 1"
    assert verdict(line).added_conditions == ("finite(x)",)
    result = algsimp.simplify("sin(log(x))**2 + cos(log(x))**2 + x", rules=line)
    assert (result.conditions, str(result(-1.0))) == (("isfinite(log(x))",), "nan")


def test_with_everything_off_nothing_is_rewritten():
    result = algsimp.simplify("log(1 + x*1) + (y - y) + exp(float64(2))", rules="none")
    assert program_text(result.program) == program_text(result.original)
    assert research.list_rules("none").to_json() == {"rules": [], "steps": {}}


@pytest.mark.filterwarnings("ignore:.*never add")
def test_a_rule_that_can_never_add_anything_is_reported():
    rules = "real swap: a + b -> b + a\nreal merge: exp(a)*exp(b) -> exp(a + b)\n"
    assert [verdict.is_idle for verdict in research.check(rules, seconds=0)] == [True, False]
    assert "can never add anything: swap" in str(research.stats({"program": "x + y"}, rules))
