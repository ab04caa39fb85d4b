import pytest

import algsimp
from algsimp import AlgsimpError
from algsimp.rewrite.rulebook.grammar import parse_rules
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


@pytest.mark.parametrize(
    ("rule", "is_true"),
    [
        ("real r: (a @ b).T -> b.T @ a.T", True),
        ("real r: (a @ b).T -> a.T @ b.T", False),
        ("real r: a @ b -> b @ a", False),
        ("real r: trace(a @ b) -> sum(a*b.T, axis=(0, 1))", True),
        ("real r: trace(a @ b) -> sum(a*b, axis=(0, 1))", False),
        ("real r: mean(a, axis=0) @ v -> sum(a, axis=0) @ v/2 if vector(v)", False),
        ("real r: inv(a @ b) -> inv(b) @ inv(a)", True),
        ("real r: inv(a + b) -> inv(a) + inv(b)", False),
        ("real r: a[::-1].T -> a.T", False),
        ("real r: abs(a @ b) -> a @ b if a > 0 and b > 0", True),
        ("real r: abs(a @ b) -> a @ b if a > 0", False),
        ("real r: exp(x)*exp(y) -> exp(x + y) also complex", True),
        ("real r: log(exp(x)) -> x also complex", False),
        ("partial r: sqrt(x)*sqrt(y) -> sqrt(x*y) also complex", False),
        ("partial r: log(1/x) -> -log(x)", True),
        ("real r: sin(x)**2 + cos(x)**2 -> 1 also complex", True),
        ("real r: real(z*conj(z)) -> abs(z)**2 if complex(z)", True),
        ("real r: real(z*z) -> abs(z)**2 if complex(z)", False),
        ("real r: angle(z*w) -> angle(z) + angle(w) if complex(z) and complex(w)", False),
        ("real r: abs(x - y) -> x - y if x > y", True),
        ("real r: abs(x - y) -> y - x if x > y", False),
        ("real r: -1/tan(x) -> tan(x + pi/2)", True),
        ("real r: tan(x + pi) -> tan(x)", True),
        ("real r: tan(x + pi/2) -> 1/tan(x)", False),
        ("real r: 1/(x*0.1*10 + 1 - x) -> 1", True),
    ],
)
def test_tensors_complex_values_and_lost_digits(rule, is_true):
    (parsed,) = parse_rules(rule)
    assert points_tested(parsed) and (refute(parsed) is None) == is_true, refute(parsed)


def test_a_false_rule_on_a_defined_operator_of_booleans_is_refuted():
    rules = "define cube(x) = x*x*x\nreal merge: z > x*cube(y) -> cube(x == y)"
    with pytest.raises(AlgsimpError, match="merge is false"):
        algsimp.simplify("a + b", rules=rules)
