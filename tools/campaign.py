"""Holds many random programs to the contract, and prints each kind of fault once, minimised.

    python -m tools.campaign --count 100000 --kernels 0.25

A seed names one program, its mode and its data, so `--start SEED --count 1 --kernels 1` repeats a fault.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import faulthandler
import functools
import itertools
import multiprocessing
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random

from tqdm import tqdm

import algsimp
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.program import Spec
from algsimp.read.text.reader import read_text
from algsimp.rewrite.rulebook.ruleset import STABLE, shipped
from algsimp.testing.generate import DTYPES, Example, random_program, random_specs
from algsimp.testing.tensor_programs import random_tensor_program
from tools.referee import Fault, first_fault

MODES = ("safe", "safe", "safe", "exact", "fast")
_DTYPES = (*DTYPES, "complex128", "complex128", "complex64")
_PATIENCE_SECONDS = 120
"""A trial that takes longer counts as a hang."""
_LONGEST, _LONGEST_COMPLEX = 30_011, 16_001
"""Enough elements for threads. From 256 KB, NumPy may swap the factors of a complex product."""
_FROM_RULES = 0.2
"""The share of programs that get the left side of a rule as one more output."""

Outcome = tuple[int, list[str], tuple[str, str] | None]
"""A seed, the tallies that it adds to, and its fault."""


@functools.lru_cache(maxsize=1)
def case(seed: int, tensors: bool = False) -> tuple[Example, str, int]:
    """A program, its mode, and how long its named extents get: now and then, long enough for threads."""
    random = Random(seed)
    if tensors:
        return random_tensor_program(random, random.choice((2, 3, 3, 4))), random.choice(MODES), 67
    inputs = random_specs(random, "xyzw"[: random.randint(1, 4)], _DTYPES)
    example = random_program(random, inputs, random.choice((2, 3, 4, 6, 10)))
    if random.random() < _FROM_RULES:
        example = _ending_in_a_rule(random, example)
    one_axis = all(len(spec.shape) <= 1 for spec in inputs.values()) and "None" not in example.text
    long = _LONGEST_COMPLEX if any(spec.dtype.kind == "c" for spec in inputs.values()) else _LONGEST
    return example, random.choice(MODES), long if one_axis and random.random() < 0.02 else 67


def _ending_in_a_rule(random: Random, example: Example) -> Example:
    """The program with one more output: the left side of a rule, on its inputs and steps.

    So every rule is tried, whether or not an idiom leads to it. Half are stable forms.
    """
    is_stable = random.random() < 0.5
    rule = random.choice([rule for rule in shipped().rules if (rule.family == STABLE) == is_stable])
    *lines, result = example.text.splitlines()
    values = [*example.inputs, *[line.split(" = ")[0] for line in lines]]
    chosen = {node.name: random.choice(values) for node in rule.left_parts if node.op == "input"}
    left = re.split("<?->", rule.text.split(":", 1)[-1])[0].strip()
    left = re.sub(r"\w+", lambda word: chosen.get(word.group(), word.group()), left)
    longer = Example("\n".join([*lines, f"last = {left}", f"{result}, last"]), example.inputs)
    with contextlib.suppress(AlgsimpError):
        read_text(*longer)
        return longer
    return example


def minimised(example: Example, fails: Callable[[Example], bool]) -> Example:
    """The smallest form of `example` that still fails, of those found before it would count as a hang."""
    deadline = time.monotonic() + _PATIENCE_SECONDS / 2
    while True:
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, _smaller(example))
        smaller = next((x for x in in_time if _reads(x) and fails(x)), None)
        if smaller is None:
            return example
        example = smaller


def _reads(example: Example) -> bool:
    """Whether the text is a valid program that uses just its inputs."""
    try:
        return bool(example.inputs) and set(read_text(*example).inputs) == set(example.inputs)
    except AlgsimpError:
        return False


def _smaller(example: Example) -> Iterator[Example]:
    """Variants with one line, operation, input or range fewer."""
    text, inputs = example
    *lines, result = text.splitlines()
    for k, line in reversed(list(enumerate(lines))):
        name, value = line.split(" = ", 1)
        before, after = lines[:k], "\n".join([*lines[k + 1 :], result])
        yield Example("\n".join([*before, value]), inputs)
        if (uses := len(re.findall(rf"\b{name}\b", after))) < 2 or value.isidentifier():
            yield Example("\n".join([*before, re.sub(rf"\b{name}\b", f"({value})", after)]), inputs)
        if uses and _reads(head := Example("\n".join([*before, value]), inputs)):
            (node,) = read_text(*head).outputs
            if shapes.has_rank(node.shape) or node.shape == shapes.UNKNOWN:
                yield Example("\n".join([*before, after]), inputs | {name: Spec(node.shape, node.dtype)})
    yield from (Example(shorter, inputs) for shorter in _without_one_operation(text))
    for name, spec in inputs.items():
        if not re.search(rf"\b{name}\b", text):
            yield Example(text, {key: value for key, value in inputs.items() if key != name})
        if spec.range:
            yield Example(text, inputs | {name: Spec(spec.shape, spec.dtype)})


def _without_one_operation(text: str) -> Iterator[str]:
    lines = text.splitlines()
    for node in ast.walk(ast.parse(text)):
        for child in ast.iter_child_nodes(node) if isinstance(node, ast.expr) else ():
            if isinstance(child, ast.expr) and not _is_literal_or_index(child):
                line, row = lines[node.lineno - 1], node.lineno - 1
                shorter = f"{line[: node.col_offset]}({ast.unparse(child)}){line[node.end_col_offset :]}"
                yield ast.unparse(ast.parse("\n".join([*lines[:row], shorter, *lines[row + 1 :]])))


def _is_literal_or_index(node: ast.expr) -> bool:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return any(isinstance(part, ast.Constant | ast.Slice) for part in parts)


def _listing(example: Example) -> str:
    return f"{example.text}\ninputs: " + ", ".join(f"{name}: {spec}" for name, spec in example.inputs.items())


def trial(seed: int, calls: bool, tensors: bool = False) -> tuple[str, str] | None:
    """The kind of the fault, if there is one, and an account of its smallest form."""
    example, mode, long = case(seed, tensors)
    if (first := first_fault(example, mode, seed, calls=calls, long=long)) is None:
        return None

    def retried(smaller: Example) -> Fault | None:
        found = first_fault(smaller, mode, seed, calls=calls, long=long)
        return found if found and (found.part, found.message[:6]) == (first.part, first.message[:6]) else None

    example = minimised(example, lambda smaller: retried(smaller) is not None)
    (part, message), answer = retried(example) or first, ""
    kind = ",".join(sorted({node.op for node in read_text(*example).nodes() if node.args}))
    if message.startswith("raises"):
        kind = message.splitlines()[0]
    elif part != "reading":
        result = algsimp.simplify(*example, mode=mode)
        answer = f"answer: {result!r}\nrules: {', '.join(result.answer.rules_used)}\n"
    return f"{part}, {mode}: {kind}", f"{_listing(example)}\n{answer}{message}"


def _outcome(kernels: float, tensors: bool, seed: int) -> Outcome:
    (example, mode, _), calls = case(seed, tensors), Random(f"call {seed}").random() < kernels
    dtypes = {str(spec.dtype) for spec in example.inputs.values()}
    return seed, ["programs", mode, *["called"] * calls, *dtypes], trial(seed, calls, tensors)


def outcomes(seeds: range, kernels: float, tensors: bool) -> Iterator[Outcome]:
    """The trials run in another process, so that a crash or a hang is one more fault."""
    while seeds:
        with multiprocessing.Pool(1, faulthandler.enable) as pool:
            results = pool.imap(functools.partial(_outcome, kernels, tensors), seeds)
            while seeds:
                seed, seeds = seeds[0], seeds[1:]
                try:
                    yield results.next(_PATIENCE_SECONDS)
                except multiprocessing.TimeoutError:
                    example, mode, _ = case(seed, tensors)
                    yield seed, ["programs", mode], (f"crash or hang, {mode}: {seed}", _listing(example))
                    break


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--kernels", type=float, default=0.25, help="the share of them that are also called")
    parser.add_argument("--tensors", action="store_true", help="draw products, sums, diagonals and slices")
    parser.add_argument("--faults", type=int, default=100, help="stop after this many faults")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    seeds = range(options.start, options.start + options.count)
    with contextlib.suppress(KeyboardInterrupt):
        for seed, labels, fault in tqdm(
            outcomes(seeds, options.kernels, options.tensors), total=len(seeds), disable=None
        ):
            counts.update(labels)
            if fault:
                kind, account = fault
                if kind not in kinds:
                    print(f"## {kind} (seed {seed})\n{account}\n", flush=True)
                kinds[kind] += 1
            if kinds.total() >= options.faults:
                break
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    print(f"{kinds.total()} faults of {len(kinds)} kinds")
    return int(bool(kinds))


if __name__ == "__main__":
    sys.exit(main())
