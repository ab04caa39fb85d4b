import pickle

import pytest

from algsimp import AlgsimpError
from algsimp.read.text.tokens import MAX_CHARACTERS
from algsimp.rewrite.rulebook.grammar import parse_rules
from algsimp.rewrite.rulebook.ruleset import STEPS, RuleSet, shipped

RULE = "real twice: x + x -> 2*x"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("real nameless x -> x", "expected 'TIER NAME"),
        ("true a: -x -> x", "unknown tier"),
        ("real a: sine(x) -> x", "sine"),
        ("real a: x + 1 -> y", "y is unbound"),
        ("real a: x <-> x + 0", "must apply an operator"),
        ("real a: abs(x) -> x if positive(x)", "unknown condition"),
        ("real a: abs(x) -> x if y > 0", "not about a part"),
        ("real a: x + array([1.0, 2.0]) -> x", "cannot stand in a rule"),
        ("real a: x < y -> x", "left side is bool"),
        (RULE, "already used at <rules>:1"),
    ],
)
def test_a_bad_line_is_named_with_its_place(line, message):
    with pytest.raises(AlgsimpError, match=f"(?s)<rules>:3: .*{message}"):
        RuleSet.of(f"{RULE}\n# a comment\n{line}\n")


def test_a_file_from_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "mine.rules"
    path.write_bytes("\ufeff# δ\r\n\r\nreal twice: θ + θ -> 2*θ  # why\r\n".encode())
    [rule] = RuleSet.of(path).rules
    assert (rule.name, rule.family, rule.left.op) == ("twice", "mine", "add")


def test_sets_add_and_subtract():
    rules = RuleSet.of("default,-trig,-pull_factors,-log_of_exp") + RULE
    assert "trig" not in rules.families
    assert rules.steps == set(STEPS) - {"pull_factors"}
    assert {"twice", "log_of_exp"} & {rule.name for rule in rules.rules} == {"twice"}
    assert [rule.text for rule in pickle.loads(pickle.dumps(rules)).rules] == [
        rule.text for rule in rules.rules
    ]


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(AlgsimpError, match="did you mean 'trig'"):
        RuleSet.of("default,-trigg")


def test_a_shipped_rule_reads_the_same_in_parts_as_whole():
    for rule in shipped().rules:
        assert rule.functions <= {part.op for part in rule.left_parts}
        whole = [(r.left, r.right, r.conditions, r.kinds, r.constants) for r in parse_rules(rule.text)]
        assert (rule.left, rule.right, rule.conditions, rule.kinds, rule.constants) in whole
        assert not rule.is_idle


def test_a_huge_file_or_line_gets_a_short_message(tmp_path):
    path = tmp_path / "huge.rules"
    for size, message in ((MAX_CHARACTERS + 1, "has more than"), (10_000, "expected 'TIER")):
        path.write_text("?" * size)
        with pytest.raises(AlgsimpError, match=message) as caught:
            RuleSet.of(path)
        assert len(str(caught.value)) < 300
