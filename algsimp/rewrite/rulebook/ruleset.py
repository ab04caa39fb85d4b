"""Sets of rules and normal-form steps, which add and subtract."""

from __future__ import annotations

import difflib
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from algsimp.ir.errors import AlgsimpError
from algsimp.options import Rules
from algsimp.pickling import Reduced, reduced
from algsimp.read.text.definitions import read_definitions
from algsimp.read.text.tokens import MAX_CHARACTERS
from algsimp.rewrite.rulebook.grammar import parse_file, parse_line, parse_shipped
from algsimp.rewrite.rulebook.rule import Rule

STEPS = {
    "fold_constants": "compute what depends on constants alone",
    "decide_by_ranges": "settle comparisons, maxima, minima and clips whose operands' ranges do not overlap",
    "simplify_layout": "slice first, broadcast last, take joins apart, and merge casts, slices and views",
    "collect_terms": "flatten sums and products, merge like terms and factors, order operands by shape",
    "merge_logarithms": "cancel factors between the logarithms of a sum, and undo them under an exponential",
    "clear_fractions": "put a sum over one denominator",
    "match_in_chains": "match a rule's two operands anywhere in one sum or product",
    "pull_scales": "move factors and broadcasts out of reductions, and reduce where the data is smallest",
    "distribute_scales": "move small factors and divisors into or out of sums",
    "pull_factors": "take common factors out of sums, which gives Horner forms",
    "share_parts": "share partial sums, partial products and reciprocals",
    "share_exponentials": "compute exp(k*x) as a power of exp(x), and b**(k*x) as one of b**x",
    "order_contractions": "order contractions and sums of products by their extents, and write them for BLAS",
    "solve_systems": "write inv(A) @ b as solve(A, b), whatever it costs",
    "sympy_proposals": "try SymPy's cancelled and factored forms",
}
STABLE = "stable"
"""The family that is applied whatever it costs."""
_MERGED = {"merge_any_powers": "merge_powers"}
"""Rules of 0.1.0, each with the one that does its work now."""
REORDER = "reorder"
"""The family whose work `collect_terms` does on chains of any length."""


@dataclass(frozen=True)
class RuleSet:
    """The rules and steps that a search may use. `RuleSet.of`, `+` and `-` take whatever `rules=` does."""

    rules: tuple[Rule, ...] = ()
    steps: frozenset[str] = frozenset()
    definitions: tuple[str, ...] = ()
    """The `define` lines, whose operators programs may use too."""

    @staticmethod
    def of(source: Rules | None = None) -> RuleSet:
        """From a rule file, rule text, names such as `"default,-trig"`, a set, or a list of these."""
        if source is None:
            return shipped()
        if isinstance(source, RuleSet):
            return source
        if isinstance(source, os.PathLike):
            return _from_file(Path(source))
        if isinstance(source, str) and re.search(r"->|\n|^\s*(#|define\s.*=)", source):
            return _from_text(source, "<rules>", "user")
        if isinstance(source, str):
            source = [source] if os.path.isfile(source) else filter(None, map(str.strip, source.split(",")))
        elif not isinstance(source, Iterable):
            raise AlgsimpError(f"rules must be a file, rule text, names or a list of these, not {source!r}")
        total = RuleSet()
        for count, item in enumerate(source):
            if not isinstance(item, str) or (
                re.search(r"->|[\n,]|^\s*define\s.*=", item) and not os.path.isfile(item)
            ):
                total += item
            elif item.startswith(("+", "-")):
                total = total if count else shipped()
                total = total - item[1:] if item[0] == "-" else total + item[1:]
            else:
                total += _named(item, total)
        return total

    def __add__(self, other: Rules) -> RuleSet:
        added = RuleSet.of(other)
        mine = {(rule.name, rule.text) for rule in self.rules}
        new = [rule for rule in added.rules if (rule.name, rule.text) not in mine]
        rules = _without_shadowed([*self.rules, *new])
        definitions = tuple(dict.fromkeys(self.definitions + added.definitions))
        read_definitions(definitions)  # raises if a name has two
        return RuleSet(_distinct(rules), self.steps | added.steps, definitions)

    def __sub__(self, other: Rules) -> RuleSet:
        removed = (
            _named(other, self) if isinstance(other, str) and other.isidentifier() else RuleSet.of(other)
        )
        names = {rule.name for rule in removed.rules}
        rules = tuple(rule for rule in self.rules if rule.name not in names)
        return RuleSet(rules, self.steps - removed.steps, self.definitions)

    def __hash__(self) -> int:
        return hash((len(self.rules), self.rules[:1], self.rules[-1:], self.steps))  # cheap: it keys caches

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(rule.family for rule in self.rules))

    def __reduce__(self) -> Reduced:
        lines = dict.fromkeys((rule.text, rule.place, rule.family) for rule in self.rules)
        return reduced("RuleSet", lines=tuple(lines), steps=self.steps, definitions=self.definitions)


@functools.lru_cache(maxsize=32)
def _from_lines(
    lines: tuple[tuple[str, str, str], ...], steps: frozenset[str], definitions: tuple[str, ...] = ()
) -> RuleSet:
    """Rebuilds a pickled set from the text, place and family of each line."""
    known = {(rule.text, rule.family) for rule in shipped().rules}
    defined = read_definitions(definitions)
    rules: list[Rule] = []
    for text, place, family in lines:
        if (text, family) in known:
            rules += [rule for rule in shipped().rules if rule.text == text]
        else:
            rules += parse_line(text, family, place, defined)
    return RuleSet(tuple(rules), steps, definitions)


@functools.cache
def shipped() -> RuleSet:
    """The rules in the package's rule files, and all steps."""
    package = Path(__file__).parents[2]
    folder = package / "rules" if (package / "rules").is_dir() else package.parent / "rules"
    paths = sorted(folder.glob("*.rules"))
    rules = [rule for path in paths for rule in parse_shipped(path.read_text("utf-8"), path.name, path.stem)]
    return RuleSet(_distinct(rules), frozenset(STEPS))


@functools.cache
def shipped_rules() -> frozenset[Rule]:
    """The rules of `shipped`, to tell them from a user's."""
    return frozenset(shipped().rules)


def _named(name: str, local: RuleSet) -> RuleSet:
    """The group, step, family, rule or file with that name. The rules of `local` count too."""
    every = shipped()
    name = _MERGED.get(name, name)
    groups = {
        "default": every,
        "none": RuleSet(),
        "rules": RuleSet(every.rules),
        "steps": RuleSet((), every.steps),
    }
    if name in groups or name in STEPS:
        return groups.get(name) or RuleSet((), frozenset([name]))
    known = dict.fromkeys((*local.rules, *every.rules))
    if rules := [rule for rule in known if name in (rule.family, rule.name)]:
        return RuleSet(tuple(rules))
    if not name.isidentifier() or os.path.isfile(name):
        return _from_file(Path(name))
    near = difflib.get_close_matches(
        name, [*groups, *STEPS, *every.families, *(rule.name for rule in known)], 1
    )
    hint = f"did you mean {near[0]!r}?" if near else "`algsimp rules list` shows them"
    raise AlgsimpError(f"no family, rule or step is named {name!r}; {hint}")


def _from_file(path: Path) -> RuleSet:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (OSError, ValueError) as error:
        raise AlgsimpError(f"cannot read the rule file {path}: {error}") from None
    if len(text) > MAX_CHARACTERS:
        raise AlgsimpError(f"the rule file {path} has more than {MAX_CHARACTERS:,} characters")
    return _from_text(text, str(path), path.stem)


@functools.lru_cache(maxsize=64)
def _from_text(text: str, filename: str, family: str) -> RuleSet:
    rules, definitions = parse_file(text, filename, family)
    return RuleSet(_distinct(rules), definitions=tuple(definitions))


def _without_shadowed(rules: list[Rule]) -> list[Rule]:
    """Drops each shipped rule that has the name of a user's rule, whose file may be the older of the two."""
    own = {(rule.name, rule.text) for rule in shipped().rules}
    taken = {rule.name for rule in rules if (rule.name, rule.text) not in own}
    return [rule for rule in rules if rule.name not in taken or (rule.name, rule.text) not in own]


def _distinct(rules: list[Rule]) -> tuple[Rule, ...]:
    """The rules, after checking that no two lines share a name."""
    first: dict[str, Rule] = {}
    for rule in rules:
        other = first.setdefault(rule.name, rule)
        if (other.place, other.text) != (rule.place, rule.text):
            raise AlgsimpError(f"{rule.place}: the name {rule.name} is already used at {other.place}")
    return tuple(rules)
