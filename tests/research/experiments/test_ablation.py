import csv
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from algsimp import AlgsimpError, Spec, research
from algsimp.read.text.reader import read_text
from algsimp.research.experiments.accuracy import bits_of_error

RULES = ["real merge: exp(x) * exp(y) -> exp(x + y)\nreal idle: cos(-x) -> cos(x)", "stable"]
CORPUS = [
    {"id": "<b>$product$", "program": "exp(a) * exp(b)"},
    {"id": "=logarithm", "program": "log(1 + x)", "inputs": {"x": {"range": [0, 1e-3]}}},
]


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *arguments):
        self.tasks += 1
        return super().submit(*arguments)


def ablate(**options):
    with Counting(1) as executor:
        return research.ablate(CORPUS, RULES, executor=executor, **options), executor.tasks


def test_families_show_their_cost_and_their_accuracy():
    ablation, _ = ablate()
    user, stable = ablation["without user"], ablation["without stable"]
    assert (user.cost_ratio, user.dearer, user.less_accurate) == (pytest.approx(math.sqrt(25 / 13)), 1, 0)
    assert (stable.cheaper, stable.less_accurate) == (1, 1) and stable.error_bits > 3
    assert ablation.effects == [user, stable] and "+38.68%" in str(ablation)


def test_a_rule_is_left_out_only_where_it_matched():
    ablation, tasks = ablate(by="rule")
    assert ablation.effects[0].variant == "without merge" and ablation["without idle"].cost_ratio == 1
    assert tasks == 2 + 2


def test_two_sets_are_compared():
    assert ablate(against="stable")[0]["other set"].dearer == 1


def test_files_hold_text_as_text_and_a_run_resumes(tmp_path):
    first, tasks = ablate(out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2 and "&lt;b&gt;$product$" in page
    assert not any(mark in page for mark in ("<b>", "<script", "src=", 'href="http'))
    rows = list(csv.DictReader((tmp_path / "cases.csv").read_text(encoding="utf-8").splitlines()))
    assert (len(rows), rows[1]["case"]) == (tasks, "'=logarithm")
    journal = tmp_path / "journal.jsonl"
    journal.write_text(journal.read_text()[:-20])
    again, tasks = ablate(out=tmp_path)
    assert tasks == 1 and again["without user"].cost_ratio == first["without user"].cost_ratio
    assert ablate(out=tmp_path)[1] == 0
    assert ablate(out=tmp_path, mode="fast")[1] == 6


def test_a_case_that_fails_is_reported_and_the_rest_go_on():
    def price(node):
        return 1 / (node.op != "exp")

    ablation = research.ablate(CORPUS, RULES, only="stable", cost=price, workers=1)
    assert {found.failure for found in ablation.failures} == {"ZeroDivisionError: division by zero"}
    assert (ablation["without stable"].failed, ablation["without stable"].less_accurate) == (1, 1)
    assert "Failed or skipped" in ablation.to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "file"}, "by must be one of"),
        ({"only": "trig"}, "not in the rule set"),
        ({"against": "real bad: abs(x) -> x"}, "the rule bad is false"),
        ({"mode": "quick"}, "mode must be"),
        ({"rule": "trig"}, "unknown option 'rule'"),
        ({"workers": 0}, "must be positive"),
    ],
)
def test_bad_options_fail_before_any_work(options, message):
    with pytest.raises(AlgsimpError, match=message):
        ablate(**options)


@pytest.mark.parametrize(
    "text",
    [
        "logaddexp(x, 2*x) + cbrt(x)",
        "where(x > 1, sqrt(x), 1/x)",
        "sum(x**2) * exp2(-abs(x))",
        "x.astype(int8) * arctan(x)",
    ],
)
def test_a_benign_program_has_little_error(text):
    program = read_text(text, {"x": Spec((3,), range=(0.5, 9))})
    assert bits_of_error(program, program) < 1
    assert bits_of_error(program, read_text(f"({text}) * (1 + 2**-30) + 2**-30", program.inputs)) > 15


def test_stats_count_matches_growth_and_stops():
    found = research.stats(CORPUS, RULES)
    by_name = {rule.name: rule for rule in found.rules}
    assert by_name["merge"].matches > 0 and by_name["merge"].seconds > 0 and by_name["merge"].cases == 1
    assert (by_name["log_one_plus"].matches, by_name["log_one_plus"].credited) == (1, 1)
    assert "idle" in found.never_fired and "merge" not in found.never_fired
    assert found.growth[1].mean_factor > 1 and found.stop_reasons == {"saturated": 2}
