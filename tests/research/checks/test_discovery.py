import pytest

import algsimp
from algsimp import AlgsimpError, research

SEEN = [
    {"program": "exp(a) * exp(b) + c"},
    {"program": "exp(u) * exp(v) * w"},
    {"program": "log(exp(x + y))"},
]
UNSEEN = [
    "sin(exp(p) * exp(q))",
    "log(exp(p) * exp(q))",
    "log(exp(p) * q)",
    "exp(log(p*q))",
    "exp(p) / exp(q)",
]
WITHOUT = "default,-logexp,-stable,-merge_logarithms"


@pytest.fixture(scope="module")
def discovery():
    return research.discover("+ - * / exp log", SEEN, WITHOUT, constants=())


def test_a_family_that_was_taken_out_is_recovered(discovery, tmp_path):
    discovery.save(path := tmp_path / "found.rules")
    for program in UNSEEN:
        sets = ("default", WITHOUT, [WITHOUT, path])
        full, without, recovered = (algsimp.simplify(program, rules=rules).cost_after for rules in sets)
        assert recovered <= full < without


def test_rules_are_true_ranked_and_not_derivable(discovery):
    first, second = discovery.found[:2]
    assert {first.rule.left.op, second.rule.left.op} == {"log", "multiply"}
    assert first.gain >= second.gain > 0 and discovery.found[-1].gain == 0
    assert research.check(str(discovery), alongside="none", seconds=0).passed
    assert "log(exp(x)*exp(y))" not in str(discovery) and discovery.counts["derivable"] > 0


def test_a_rule_gets_the_conditions_that_make_it_true():
    found = research.discover("abs sqrt multiply", rules="none", size=2, variables=1, constants=())
    texts = {rule.tier + rule.text.partition(":")[2] for rule in found.rules.rules}
    assert {"real abs(x) -> x  if x > 0", "partial sqrt(x)**2 -> x  if x >= 0"} <= texts


def test_a_corpus_supplies_left_sides_larger_than_the_enumerated_ones():
    corpus = {"program": "tan(a + b) * cos(a + b)"}
    found = research.discover(
        "multiply sin cos tan", corpus, "none", size=2, variables=1, matching=True
    ).found
    assert [(each.rule.right.op, each.cases) for each in found] == [("sin", ("case",))]


@pytest.mark.parametrize("operators", ["sum", "less", "nothing", ""])
def test_operators_must_be_elementwise_floats(operators):
    with pytest.raises(AlgsimpError, match="operator"):
        research.discover(operators)
