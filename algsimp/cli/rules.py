"""`algsimp rules`."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol

import algsimp
from algsimp.cli import simplify

if TYPE_CHECKING:
    import algsimp.research
    from algsimp.research.corpus import Settings
    from algsimp.result import Result

_RULES = 'rule files or names, as in "default,my.rules" or "-trig"; may be repeated (default: what ships)'
_CORPUS = "JSON Lines, FPCore or program files, or folders of them"


class Outcome(Protocol):
    """What a command prints, as text or as JSON."""

    def to_json(self) -> Mapping[str, object]: ...


def register(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "rules",
        help="study rule sets",
        description="Write a rule, learn whether it is true, and see what it is worth.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[argparse.Namespace], Outcome], summary: str, *, searches: bool = True
    ) -> Callable[..., argparse.Action]:
        """Adds a command, and returns its `add_argument`."""
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.set_defaults(run=lambda arguments: _printed(run(arguments), arguments))
        added.add_argument("--json", action="store_true", help="print one JSON object")
        added.add_argument("--rules", action="append", help=_RULES)
        if searches:
            added.add_argument(
                "--mode", choices=("exact", "safe", "fast"), help="the contract (default: safe)"
            )
            added.add_argument(
                "--cost", choices=("numpy", "kernel", "size"), help="the cost model (default: numpy)"
            )
            added.add_argument("--budget", choices=("low", "default", "high"), help="how hard to search")
            added.add_argument(
                "--extractor", choices=("tree", "greedy", "ilp"), help="what picks from the e-graph"
            )
        return added.add_argument

    add = command("list", _list, "show the rules and the normal-form steps", searches=False)
    add("names", nargs="*", metavar="NAME", help="only these families, rules, steps or files")

    add = command("check", _check, "prove, test or refute each rule", searches=False)
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="rule files or names; with these, --rules is what may derive them",
    )
    add("--seconds", type=float, default=2.0, help="SymPy's time for each rule (default: 2)")

    add = command("stats", _stats, "count each rule's matches and time over a corpus")
    add("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)

    add = command("ablate", _ablate, "measure a rule set without each of its parts, or against another")
    add("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    add(
        "--by",
        choices=("family", "rule", "step"),
        default="family",
        help="what to leave out (default: family)",
    )
    add("--only", metavar="NAMES", help="leave out just these families, rules or steps, one at a time")
    add(
        "--against",
        action="append",
        metavar="RULES",
        help="leave nothing out, but compare this set with --rules",
    )
    add(
        "-o",
        "--out",
        default="ablation",
        metavar="FOLDER",
        help="where to write and resume (default: ablation)",
    )
    add("-j", "--workers", type=int, metavar="N", help="local processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add(
        "--timeout",
        type=float,
        default=60.0,
        metavar="SECONDS",
        help="when a task counts as hung (default: 60)",
    )
    add("-q", "--quiet", action="store_true", help="show no progress")

    add = command("discover", _discover, "find true rules that the set lacks, and print them as a rule file")
    add("corpus", nargs="*", metavar="CORPUS", help=f"ranks the rules: {_CORPUS}")
    add("--operators", default="add,subtract,multiply,divide,exp,log", help="(default: %(default)s)")
    add("--size", type=int, default=3, help="the most operations in a term (default: 3)")
    add("--variables", type=int, default=2, help="how many (default: 2)")
    add("--constants", type=_numbers, default=(0, 1), help="(default: 0,1)")
    add("--matching", action="store_true", help="keep only rules whose left side occurs in the corpus")
    add("-o", "--out", metavar="FILE", help="also write the rule file here")

    for name, run, summary in (
        ("derive", _derive, "show each rewrite from a program to its answer"),
        ("egraph", _egraph, "show or export a program's e-graph"),
    ):
        add = command(name, run, summary)
        add("program", nargs="?", default="-", help="an expression or a file (default: standard input)")
        add("-i", "--input", action="append", default=[], metavar="SPEC", help="as for `algsimp simplify`")
    # These two are egraph's alone.
    add("-o", "--out", action="append", default=[], metavar="FILE", help="write .svg, .dot, .egg or .json")
    add("--number", type=int, default=0, help="which round's e-graph (default: 0)")


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 0,1,0.5, not {text!r}") from None


def _printed(outcome: Outcome, arguments: argparse.Namespace) -> int:
    """Prints the outcome, and returns the exit status."""
    print(json.dumps(outcome.to_json(), indent=2) if arguments.json else outcome)
    return 0 if getattr(outcome, "passed", True) else 1


def _settings(arguments: argparse.Namespace) -> Settings:
    """The search's options. The workbench drops those that are None."""
    extractor = arguments.extractor and getattr(algsimp.research, arguments.extractor)
    return {
        "mode": arguments.mode,
        "cost": arguments.cost,
        "budget": arguments.budget,
        "extractor": extractor,
    }


def _list(arguments: argparse.Namespace) -> Outcome:
    return algsimp.research.list_rules([*(arguments.rules or ()), *arguments.names] or None)


def _check(arguments: argparse.Namespace) -> Outcome:
    checked = arguments.files or arguments.rules
    return algsimp.research.check(checked, alongside=arguments.rules, seconds=arguments.seconds)


def _stats(arguments: argparse.Namespace) -> Outcome:
    return algsimp.research.stats(arguments.corpus, arguments.rules, **_settings(arguments))


def _ablate(arguments: argparse.Namespace) -> Outcome:
    ablation = algsimp.research.ablate(
        arguments.corpus, arguments.rules, by=arguments.by, only=arguments.only, against=arguments.against,
        out=arguments.out, executor=arguments.scheduler, workers=arguments.workers, timeout=arguments.timeout,
        progress=not arguments.quiet, **_settings(arguments),
    )  # fmt: skip
    print(f"wrote {os.path.join(arguments.out, 'report.html')}, summary.csv and cases.csv", file=sys.stderr)
    return ablation


def _discover(arguments: argparse.Namespace) -> Outcome:
    discovery = algsimp.research.discover(
        arguments.operators, arguments.corpus or None, arguments.rules, size=arguments.size,
        variables=arguments.variables, constants=arguments.constants, matching=arguments.matching,
        **_settings(arguments),
    )  # fmt: skip
    if arguments.out:
        discovery.save(arguments.out)
    return discovery


def _result(arguments: argparse.Namespace) -> Result:
    from algsimp.options import Options
    from algsimp.pipeline import simplified

    given = _settings(arguments)
    options = Options(
        given["mode"] or "safe",
        arguments.rules,
        given["cost"] or "numpy",
        given["budget"],
        extractor=given["extractor"],
    )
    return simplified(
        simplify.read_program(arguments.program), simplify.declarations(arguments.input), options
    )


def _derive(arguments: argparse.Namespace) -> Outcome:
    return algsimp.research.derive(_result(arguments))


def _egraph(arguments: argparse.Namespace) -> Outcome:
    graph = algsimp.research.egraph(_result(arguments), arguments.number)
    for path in arguments.out:
        graph.save(path)
    return graph
