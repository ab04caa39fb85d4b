"""A workbench for rule sets. Each `algsimp rules` command is a function here."""

from algsimp.research.checks.checking import check, list_rules
from algsimp.research.checks.discovery import discover
from algsimp.research.corpus import Case, read_corpus
from algsimp.research.derivations.derivation import derive
from algsimp.research.experiments.ablation import ablate
from algsimp.research.experiments.profiling import stats
from algsimp.research.graphs.egraphs import egraph
from algsimp.research.graphs.extractors import dag_cost, ilp
from algsimp.rewrite.egraph.extract import greedy, tree
from algsimp.rewrite.rulebook.ruleset import RuleSet

__all__ = [
    "Case", "RuleSet", "ablate", "check", "dag_cost", "derive", "discover", "egraph", "greedy", "ilp",
    "list_rules", "read_corpus", "stats", "tree",
]  # fmt: skip

for _extractor in (greedy, ilp, tree):
    _extractor.__module__ = __name__  # a pickled result names its extractor, and this name is the stable one
