"""`rules ablate`: what each part of a rule set is worth."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Unpack

from algsimp.ir.errors import AlgsimpError, needs_extra
from algsimp.ir.printer import program_text
from algsimp.options import Rules
from algsimp.read.text.reader import read_text
from algsimp.research.corpus import Case, CorpusSource, Settings, checked_settings, read_corpus
from algsimp.research.experiments import workers as pool
from algsimp.research.experiments.accuracy import bits_of_error
from algsimp.research.experiments.comparison import BASELINE, Measurement
from algsimp.research.experiments.journal import Journal, digest, rule_set_key, source_digest
from algsimp.research.experiments.output import Ablation
from algsimp.research.experiments.profiling import MatchCounter
from algsimp.research.tables import progress_bar
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.ruleset import STEPS, RuleSet

_LONGEST_ANSWER = 600
"""Characters of each answer that are kept for the report."""
_QUICK_SECONDS = 0.3
"""A quicker search is timed a second time, since loading the rules would be much of the first."""


def ablate(
    corpus: CorpusSource,
    rules: Rules | None = None,
    *,
    by: str = "family",
    only: Iterable[str] | str | None = None,
    against: Rules | None = None,
    out: str | Path | None = None,
    executor: Executor | str | None = None,
    workers: int | None = None,
    timeout: float = 60.0,
    progress: bool | None = None,
    **settings: Unpack[Settings],
) -> Ablation:
    """Measures `rules` on a corpus, and then without each of its parts.

    Args:
        by: Leave out each "family" and normal-form step, each "rule", or each "step".
        only: Leave out just these families, rules or steps, one at a time.
        against: Leave nothing out, but compare this rule set with `rules`.
        out: A folder for the CSV files and the report. A run resumes from the journal that it finds there.
        executor: Any `concurrent.futures` executor, or a Dask scheduler's address.
        workers: How many local processes; by default one for each core.
        timeout: Seconds after which a task counts as hung.
        settings: `simplify`'s mode, cost, budget and extractor.
    """
    cases, base, settings = read_corpus(corpus, rules), RuleSet.of(rules), checked_settings(settings)
    if not timeout > 0 or (workers is not None and workers < 1):
        raise AlgsimpError("the timeout and the number of workers must be positive")
    variants = {"other set": RuleSet.of(against)} if against is not None else _leaving_out(base, by, only)
    for each in (base, *variants.values()) if against is not None else (base,):
        search(read_text("x"), cases.cases[0].options(each, settings))  # a false rule is an error at once
    with needs_extra("research"):
        import cloudpickle
        import matplotlib  # noqa: F401  (better missed now than after the run)
    stamp = digest(source_digest(), cloudpickle.dumps(sorted(settings.items())))
    case_keys = {
        case.id: digest(stamp, case.mode, case.program.inputs, program_text(case.program)) for case in cases
    }
    set_keys = {name: rule_set_key(each) for name, each in {BASELINE: base, **variants}.items()}
    journal = Journal(None if out is None else Path(out) / "journal.jsonl")

    def measure_all(title: str, tasks: Iterable[tuple[str, Case]]) -> None:
        todo = {
            f"{set_keys[name]}:{case_keys[case.id]}": (case, variants.get(name, base), settings)
            for name, case in tasks
        }
        total, todo = len(todo), {key: task for key, task in todo.items() if key not in journal.records}
        with (
            progress_bar(title, progress, total=total, initial=total - len(todo), unit="run") as bar,
            contextlib.closing(pool.run(_measure, todo, executor, workers, timeout)) as results,
        ):
            for key, result in results:
                journal.note(key, result)
                bar.update()

    def record(name: str, case: Case) -> dict[str, Any]:
        return journal.records[f"{set_keys[name]}:{case_keys[case.id]}"]

    unaffected: set[tuple[str, str]] = set()
    if by == "rule" and against is None and only is None:  # a rule that never matched changes nothing
        measure_all(BASELINE, [(BASELINE, case) for case in cases])
        for case in cases:
            fired = {f"without {name}" for name in record(BASELINE, case).get("fired", ())}
            unaffected |= {(name, case.id) for name in variants.keys() - fired}
    measure_all(
        "ablate", [(name, case) for name in set_keys for case in cases if (name, case.id) not in unaffected]
    )
    columns = {
        name: [
            _measurement(name, case, record(BASELINE if (name, case.id) in unaffected else name, case))
            for case in cases
        ]
        for name in set_keys
    }
    described = {
        "rules": _described(base),
        **({"other set": _described(variants["other set"])} if against is not None else {}),
    }
    described |= {name: str(getattr(value, "__name__", value)) for name, value in settings.items()}
    ablation = Ablation(columns, described, cases.skipped)
    if out is not None:
        ablation.save(out)
    return ablation


def _leaving_out(base: RuleSet, by: str, only: Iterable[str] | str | None) -> dict[str, RuleSet]:
    """The rule set without each of its parts, by the variant's name."""
    steps = [name for name in STEPS if name in base.steps]
    groups = {"family": [*base.families, *steps], "rule": [rule.name for rule in base.rules], "step": steps}
    if by not in groups:
        raise AlgsimpError(f"by must be one of {', '.join(groups)}, not {by!r}")
    names = [name.strip() for name in only.split(",")] if isinstance(only, str) else only or groups[by]
    variants = {}
    for name in names:
        is_family = name in base.families and (by == "family" or name not in groups["rule"])
        members = tuple(rule for rule in base.rules if name == (rule.family if is_family else rule.name))
        variants[f"without {name}"] = base - (RuleSet(members) if members else name)
        if variants[f"without {name}"] == base:
            raise AlgsimpError(f"{name} cannot be left out, since it is not in the rule set")
    if not variants:
        raise AlgsimpError(f"the rule set has no {by} to leave out")
    return variants


def _described(rules: RuleSet) -> str:
    count = len({rule.name for rule in rules.rules})
    return f"{count} rules ({', '.join(rules.families) or 'no family'}) and {len(rules.steps)} steps"


def _measure(case: Case, rules: RuleSet, settings: Settings) -> dict[str, Any]:
    """Simplifies one case in a worker, and measures the cost, time and error."""
    started = time.thread_time()
    answer = search(case.program, case.options(rules, settings, observer=(counter := MatchCounter())))
    if (seconds := time.thread_time() - started) < _QUICK_SECONDS:
        search(case.program, case.options(rules, settings))
        seconds = time.thread_time() - started - seconds
    text = program_text(answer.program)
    return {
        "cost_before": answer.cost_before,
        "cost": answer.cost_after,
        "seconds": seconds,
        "error_bits": bits_of_error(case.program, answer.program),
        "stop_reason": answer.stop_reason,
        "answer": text if len(text) <= _LONGEST_ANSWER else f"{text[:_LONGEST_ANSWER]} ...",
        "fired": sorted(+counter.matches),
    }


def _measurement(variant: str, case: Case, record: dict[str, Any]) -> Measurement:
    return Measurement(variant, case.id, **{key: value for key, value in record.items() if key != "fired"})
