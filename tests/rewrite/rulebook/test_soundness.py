import pytest

from algsimp import AlgsimpError
from algsimp.rewrite.rulebook.rule import parse_rules
from algsimp.rewrite.rulebook.ruleset import shipped
from algsimp.rewrite.rulebook.soundness import points_tested, refute, vetted


def rule(tier, text):
    return parse_rules(f"{tier} mine: {text}")[0]


@pytest.mark.parametrize("shipped_rule", shipped().rules, ids=lambda rule: rule.name)
def test_shipped_rule_holds_at_its_tier_and_hides_no_nan(shipped_rule):
    assert refute(shipped_rule) is None, str(refute(shipped_rule))
    assert points_tested(shipped_rule) > 0
    assert vetted(shipped_rule) is shipped_rule


@pytest.mark.parametrize(
    ("tier", "text", "place"),
    [
        ("real", "sqrt(x*x) -> x", "x = -1.0 in float64"),
        ("real", "log(x*y) -> log(x) + log(y)", "x = -1.0, y = -1.0"),
        ("partial", "log(x*y) -> log(x) + log(y)", "x = -1.0, y = -1.0"),
        ("real", "log(x) + log(y) -> log(x*y)", "x = -1.0, y = -1.0"),
        ("real", "x/x -> 1", "x = 0.0"),
        ("real", "arcsin(sin(x)) -> x", "x = 2.0"),
        ("real", "x + 1e-9 -> x", "x = 1.0"),
        ("real", "sin(x) -> x  if abs(x) < 1e-3", "float64"),
        ("real", "clip(x, -1e12, 1e12) -> x", "x = 1000000000001.0"),
        ("real", "(x**a)**b -> x**(a*b)", "x = -1.0"),
        ("real", "x**(y + z) -> x**y + x**z  if x > 0", "float64"),
        ("real", "maximum(1 + cos(x), 1e-6) -> 1 + cos(x)", "x = 3.14159"),
        ("real", "clip(tan(x), -1e6, 1e6) -> tan(x)", "x = 1.57079"),
        ("real", "minimum(exp(x), 1e100) -> exp(x)", "x = 253.2"),
        ("real", "mean((x - mean(x))**2) -> var(x)", "keepdims=False"),
        ("exact", "x + 0 -> x", "x = -0.0"),
        ("exact", "~(x < y) -> x >= y", "nan"),
        ("exact", "x * 0 -> 0  if x > 0", "nan"),
        ("exact", "x / 3 -> x * (1/3)", "float64"),
        ("exact", "x * 1024 / 1024 -> x  if abs(x) < 1e6", "float16"),
        ("exact", "p & q -> p", "p = True, q = False"),
        ("real", "x * 2 // 2 -> x  if integer(x)", "x = 127 in int8"),
        ("real", "abs(x) >= 0 -> True  if number(x)", "x = -128 in int8"),
        ("real", "x + x -> x / 0.5  if number(x)", "not defined on int8"),
        ("real", "sum(x*y) -> sum(x) * y", "axis=1"),
        ("real", "sum(x + s) -> sum(x) + s  if scalar(s)", "axis=1"),
        ("real", "sum(x) -> 2 * mean(x)", "axis=1"),
        ("real", "sum(x) -> sum(x, keepdims=True)", "keepdims=False"),
    ],
)
def test_false_rule_has_a_small_counterexample(tier, text, place):
    assert place in str(refute(rule(tier, text)))


@pytest.mark.parametrize(
    ("tier", "text"),
    [
        ("real", "log(x*y) -> log(x) + log(y)  if x > 0 and y > 0"),
        ("partial", "log(x) + log(y) -> log(x*y)"),
        ("partial", "1 / (1/x + 1/y) -> x*y / (x + y)"),
        ("real", "(x + y)**2 -> x**2 + 2*x*y + y**2"),
        ("real", "arctanh(tanh(x)) -> x"),
        ("real", "tanh(x) -> 2*sigmoid(2*x) - 1"),
        ("real", "floor(x + 1) -> floor(x) + 1"),
        ("real", "sqrt(x + 1) - sqrt(x) -> 1 / (sqrt(x + 1) + sqrt(x))"),
        ("real", "abs(x - y) -> x - y  if x - y > 0"),
        ("real", "sum(x*s) -> sum(x) * s  if scalar(s)"),
        ("real", "var(x) -> mean(x*x) - mean(x)**2"),
        ("real", "max(x + y) - min(x + y) -> max(x) - min(x)  if scalar(y)"),
        ("exact", "x * 2 -> x + x  if number(x)"),
    ],
)
def test_true_rule_is_not_refuted(tier, text):
    assert refute(rule(tier, text)) is None


def test_vetting_names_a_false_rule():
    with pytest.raises(AlgsimpError, match=r"<rules>:1: the rule mine is false at the tier real: at x = -1"):
        vetted(rule("real", "sqrt(x*x) -> x"))


@pytest.mark.parametrize(
    ("tier", "text", "new_tier", "conditions"),
    [
        ("real", "sin(x)**2 + cos(x)**2 -> 1", "partial", ["finite"]),
        ("partial", "x/x -> 1", "partial", ["!=", "finite"]),
        ("partial", "exp(log(x)) -> x", "partial", [">="]),
        ("real", "abs(x)/x -> 1  if x > 0", "real", [">", "finite"]),
    ],
)
def test_vetting_adds_the_conditions_that_keep_a_nan(tier, text, new_tier, conditions):
    safe = vetted(rule(tier, text))
    assert (safe.tier, [predicate.name for predicate, _ in safe.conditions]) == (new_tier, conditions)
