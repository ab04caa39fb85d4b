"""`rules discover`: finds rules that a set lacks."""

from __future__ import annotations

import dataclasses
import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.printer import expression_text
from algsimp.ir.program import Program, Spec
from algsimp.options import Options, Rules
from algsimp.research.checks.derivable import declared_inputs, derived_by
from algsimp.research.checks.terms import VARIABLES, Terms, variables_of, weight
from algsimp.research.corpus import Case, CorpusSource, Settings, checked_settings, read_corpus
from algsimp.research.derivations.closure import condition_text, plain
from algsimp.research.experiments.comparison import cost_ratio
from algsimp.research.tables import progress_bar
from algsimp.rewrite.cost import numpy_cost, total_cost
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.grammar import parse_rules
from algsimp.rewrite.rulebook.match import matches
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.rewrite.rulebook.ruleset import RuleSet
from algsimp.rewrite.rulebook.soundness import points_tested, refute, vetted

_LARGEST_INPUT = 1e6
"""Closes a half-open range, so that the search can show that nothing overflows."""
_SPELLINGS = {
    spelling: record.name
    for record in OPERATORS.values()
    for spelling in (*record.aten, *record.aliases, record.symbol if record.arity == 2 else "")
}
"""The operator that each other name or symbol stands for."""


@dataclass(frozen=True)
class Found:
    """A discovered rule, and what it gains on the corpus."""

    rule: Rule
    gain: float = 0.0
    """The fraction by which it alone lowers the geometric mean of the corpus's cost."""
    cases: tuple[str, ...] = ()
    """The ids of the cases that it makes cheaper."""


@dataclass(frozen=True)
class Discovery:
    """What `discover` returns."""

    found: tuple[Found, ...]
    """The greatest gain first."""
    counts: dict[str, int]
    """How many terms and candidates each stage saw."""

    @property
    def rules(self) -> RuleSet:
        return RuleSet(tuple(found.rule for found in self.found))

    def __str__(self) -> str:
        """The rules as the text of a rule file."""
        lines = ["# " + ", ".join(f"{count} {stage}" for stage, count in self.counts.items())]
        for found in self.found:
            note = f"  # gains {found.gain:.2%}, in {len(found.cases)} of the cases" if found.cases else ""
            lines.append(found.rule.text + note)
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        rules = [
            {"name": f.rule.name, "text": f.rule.text, "gain": f.gain, "cases": list(f.cases)}
            for f in self.found
        ]
        return {"counts": self.counts, "rules": rules}

    def save(self, path: str | Path) -> None:
        Path(path).write_text(f"{self}\n", encoding="utf-8")


@np.errstate(all="ignore")
def discover(
    operators: Iterable[str] | str = "add,subtract,multiply,divide,exp,log",
    corpus: CorpusSource | None = None,
    rules: Rules | None = None,
    *,
    size: int = 3,
    variables: int = 2,
    constants: Iterable[float] = (0, 1),
    matching: bool = False,
    progress: bool | None = None,
    **settings: Unpack[Settings],
) -> Discovery:
    """True rules that make a small term cheaper, and that neither `rules` nor each other derive.

    Args:
        operators: The elementwise operators to build terms from, by name or symbol.
        corpus: Ranks the rules by their gain. Parts of its programs, up to twice `size`, are left sides too.
        size: The most operations in an enumerated term.
        matching: Keep only the rules whose left side occurs in the corpus, which is far quicker.
        settings: `simplify`'s mode, cost, budget and extractor, for the corpus.
    """
    base, settings = RuleSet.of(rules), checked_settings(settings)
    if size < 1 or not 1 <= variables <= len(VARIABLES):
        raise AlgsimpError(f"terms need a size of 1 or more, and 1 to {len(VARIABLES)} variables")
    if matching and corpus is None:
        raise AlgsimpError("only a corpus can tell which rules match")
    operators = _operators(operators)
    baseline = _Baseline([] if corpus is None else read_corpus(corpus, rules).cases, base, settings, progress)
    terms = Terms(operators, variables, constants, size)
    lefts = dict.fromkeys([*terms.terms, *terms.cuts(baseline.answers, 2 * size)])
    candidates = _candidates(terms, sorted(lefts, key=lambda term: (len(walk([term])), weight(term))))
    candidates = {
        left: rights for left, rights in candidates.items() if not matching or baseline.cases_matching(left)
    }
    counts = {"terms": len(lefts), "candidates": len(candidates), "false": 0, "derivable": 0}
    accepted: list[Rule] = []
    for left, rights in progress_bar("check", progress, candidates.items(), unit="rule"):
        found = list(_rules_for(left, rights))
        new = [
            rule
            for rule in found
            if not _is_found_by_search(rule, base) and not derived_by(rule, [*base.rules, *accepted])
        ]
        accepted += new
        counts["false"] += not found
        counts["derivable"] += bool(found) and not new
    ranked = sorted(
        map(baseline.with_gain, progress_bar("rank", progress, accepted, unit="rule")), key=lambda f: -f.gain
    )
    return Discovery(tuple(ranked), counts | {"new": len(ranked)})


def _operators(given: Iterable[str] | str) -> list[str]:
    names = given.replace(",", " ").split() if isinstance(given, str) else list(given)
    names = list(dict.fromkeys(name if name in OPERATORS else _SPELLINGS.get(name, name) for name in names))
    for name in names:
        ufunc = OPERATORS[name].ufunc if name in OPERATORS and OPERATORS[name].kind == "elementwise" else None
        if not ufunc or f"{'d' * ufunc.nin}->d" not in ufunc.types:
            raise AlgsimpError(
                f"{name!r} is not an elementwise operator from floats to a float, such as add or exp"
            )
    if not names:
        raise AlgsimpError("name at least one operator")
    return names + ["square"] * ("multiply" in names and "square" not in names)  # the spelling of x*x


def _candidates(terms: Terms, lefts: Iterable[Node]) -> dict[Node, list[Node]]:
    """Each left side, under one naming of its variables, and the cheaper terms with its values."""
    candidates: dict[Node, list[Node]] = {}
    seen: set[Node] = set()
    for left in lefts:
        if left not in seen and terms.cheaper(left):
            seen.update(renamings := terms.renamings(left))
            left = min(
                filter(terms.cheaper, renamings),
                key=lambda term: [c for c in expression_text(term) if c in "xyz"],
            )
            candidates[left] = terms.cheaper(left)
    return candidates


def _rules_for(left: Node, rights: list[Node]) -> Iterator[Rule]:
    """The true rule with the cheapest right side, then a dearer one if the first needs positive variables."""
    for right in sorted(rights, key=weight):
        if rule := _strictest_true_rule(left, right):
            yield rule
            if rule.tier == "partial" or not rule.conditions:
                return


def _strictest_true_rule(left: Node, right: Node) -> Rule | None:
    """`left -> right` at the strictest tier, and with the fewest sign conditions, at which it holds."""
    sides = f"{expression_text(left)} -> {expression_text(right)}"
    name = f"{left.op}_{zlib.crc32(sides.encode()):08x}"
    names = sorted(node.name for node in variables_of(left))
    signs = [chosen for count in range(len(names)) for chosen in itertools.combinations(names, count + 1)]

    def parsed(tier: str, conditions: Iterable[str]) -> Rule:
        clause = " and ".join(conditions)
        return parse_rules(
            f"{tier} {name}: {sides}{clause and '  if '}{clause}", "<discovered>", "discovered"
        )[0]

    def attempts() -> Iterator[Rule]:
        yield from (parsed(tier, ()) for tier in ("exact", "real", "partial"))
        yield from (parsed("real", [f"{name} > 0" for name in chosen]) for chosen in signs)

    try:
        if (rule := next((x for x in attempts() if not refute(x) and points_tested(x)), None)) is None:
            return None
        safe = vetted(rule)
        return rule if safe is rule else parsed(safe.tier, itertools.starmap(condition_text, safe.conditions))
    except AlgsimpError:  # it cannot be written as a rule
        return None


def _is_found_by_search(rule: Rule, base: RuleSet) -> bool:
    """Whether a search already makes the left side as cheap as the right one."""
    inputs = {
        name: Spec(
            range=spec.range and (max(spec.range[0], -_LARGEST_INPUT), min(spec.range[1], _LARGEST_INPUT))
        )
        for name, spec in declared_inputs(rule).items()
    }
    answer = search(Program(inputs, (rule.left,)), Options("fast", base))
    return answer.cost_after <= total_cost([rule.right], numpy_cost)


class _Baseline:
    """A corpus simplified under the base rules, against which a new rule's gain is measured."""

    def __init__(self, cases: list[Case], base: RuleSet, settings: Settings, progress: bool | None) -> None:
        self._base, self._settings = base, settings
        self._costs: dict[Case, float] = {}
        self._subterms: dict[str, list[tuple[Node, Case]]] = defaultdict(list)
        self.answers: list[Node] = []
        for case in progress_bar("corpus", progress, cases, unit="case"):
            answer = search(case.program, case.options(base, settings))
            self._costs[case] = answer.cost_after
            self.answers += plain(answer.program.outputs)
            for node in walk(plain([*case.program.outputs, *answer.program.outputs])):
                self._subterms[node.op].append((node, case))

    def cases_matching(self, pattern: Node) -> list[Case]:
        needs = {arg.op for arg in pattern.args} - {"input"}
        near = [pair for pair in self._subterms[pattern.op] if needs <= {arg.op for arg in pair[0].args}]
        return list(dict.fromkeys(case for node, case in near if any(matches(pattern, node))))

    def with_gain(self, rule: Rule) -> Found:
        """The rule with its gain, from searching again each case in which its left side occurs."""
        rules = dataclasses.replace(self._base, rules=(*self._base.rules, rule))
        ratios = {
            case.id: cost_ratio(
                search(case.program, case.options(rules, self._settings)).cost_after, self._costs[case]
            )
            for case in self.cases_matching(rule.left)
        }
        gain = -math.expm1(sum(map(math.log, ratios.values())) / max(len(self._costs), 1))
        return Found(rule, gain + 0.0, tuple(name for name, ratio in ratios.items() if ratio < 1))
