"""Feeds damaged programs and rule files to their parsers: python -m tools.fuzz --count 100000

Each must be refused with an `AlgsimpError`, or be understood: a program as Python and NumPy understand it,
and a rule well enough to run.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import re
import sys
import textwrap
import warnings
from random import Random

import numpy as np
from tqdm import tqdm

import algsimp
from algsimp.contract.bits import same_bits
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.printer import program_text
from algsimp.ir.program import Spec
from algsimp.ir.shapes import nominal_size
from algsimp.read.numpy.functions import FUNCTIONS
from algsimp.read.origin import Origin
from algsimp.read.text.reader import read_text
from algsimp.rewrite.rulebook.ruleset import RuleSet, shipped
from algsimp.testing.differences import difference
from algsimp.testing.generate import Example, random_program, random_specs
from algsimp.testing.sides import as_outputs
from tools.referee import as_function, sample

_TOKEN = re.compile(r"\w+\.?\d*|\*\*|//|<->|->|[<>=!]=|<<|>>|\s+|.")
_SPARE_PARTS = (
    *"()[]{},.:;=+-*/%@&|^~<>#\\'\"_ \t\n\r\0\x0c\ufeff\u2028αé²−", "**", "//", "==", "!=", "<<", "->", "<->",
    "...", "x", "y", "p", "np.", ".T", ".shape", ".sum()", "axis=", "dtype=", "keepdims=True", "None", "True",
    "()", "[]", "0", "1", "-1", "2", "0.5", "300", "1e400", "1j", "0x1f", "1_0", "007", "9" * 30, "nan",
    "9**9**9**9", "inf", " if ", " else ", " and ", " or ", " not ", " unless ", "lambda", "float32", "int8",
    "bool", "'f4'", "√", "×", "⁻¹", "ᵀ", "≤", "math.", "special.", "x, y = ", "{'a': ", "define ", "e",
)  # fmt: skip
_SUBSCRIPTS = (*"iiijjjkK", "...")
_EINSUM_INPUTS = {
    "s": Spec(()), "v": Spec(3, "int8"), "A": Spec((3, 3)), "B": Spec((1, 3), "float32"),
    "T": Spec((2, 3, 3)),
}  # fmt: skip
_DEFINITIONS = (
    "define cube(x) = x*x*x\nreal merge: cube(x)*cube(y) -> cube(x*y)",
    "define mix(a, b, t) = a + t*(b - a)\ndefine half(a, b) = mix(a, b, 0.5)\nreal same: half(x, x) -> x",
    "define ramp(x) = where(x > 0, x, 0)\nreal twice: ramp(ramp(x)) -> ramp(x)",
)


def damaged(text: str, random: Random) -> str:
    tokens = _TOKEN.findall(text)
    for _ in range(random.choice((1, 1, 2, 4))):
        at, part = random.randrange(len(tokens) + 1), random.choice(_SPARE_PARTS)
        new = random.choice(
            ([], [part], [part], [random.choice(sorted(FUNCTIONS))], tokens[random.randint(0, at) : at])
        )
        tokens[at : at + random.choice((0, 1, 1))] = new
    return "".join(tokens)


def damaged_program(seed: int) -> Example:
    random = Random(seed)
    if seed % 4 == 0:
        return Example(_random_einsum(random), _EINSUM_INPUTS)
    text, inputs = random_program(random, random_specs(random, "xy"), max_steps=2)
    return Example(damaged(text, random), inputs)


def damaged_rule(seed: int) -> str:
    random = Random(seed)
    return damaged(
        random.choice(_DEFINITIONS) if seed % 4 == 0 else random.choice(shipped().rules).text, random
    )


def _random_einsum(random: Random) -> str:
    """Subscripts that are about right for the operands, so that many are accepted."""
    names = random.choices(list(_EINSUM_INPUTS), k=random.randint(1, 3))
    terms = ["".join(random.choices(_SUBSCRIPTS, k=len(_EINSUM_INPUTS[name].shape))) for name in names]
    result = random.choice(["", "->" + "".join(random.sample(_SUBSCRIPTS, random.randint(0, 2)))])
    subscripts = list(",".join(terms) + result)
    if random.random() < 0.3:
        subscripts.insert(random.randint(0, len(subscripts)), random.choice(" .,->0é'\\"))
    return f'einsum("{"".join(subscripts)}", {", ".join(names)})'


def check_program(example: Example) -> bool:
    """Whether it was accepted."""
    try:
        program = read_text(*example)
    except AlgsimpError:
        return False
    read_text(program_text(program), program.inputs)
    retold = program_text(program, Origin(example.text).wording(program))
    assert read_text(retold, program.inputs).outputs == program.outputs, f"retold as {retold!r}"
    if (
        set(program.inputs) != set(example.inputs)
        or max(nominal_size(x.shape) for x in program.nodes()) > 1e6
    ):
        return True
    arrays = sample(example, program, "plain", np.random.default_rng(0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tidy = ast.unparse(ast.parse(textwrap.dedent(example.text.removeprefix("\ufeff"))))
            wanted = as_outputs(as_function(Example(tidy, example.inputs))(**arrays))
        except Exception:  # the reader has more spellings than NumPy
            return True
        fault = difference(wanted, interpret(program, arrays), lambda k, have: same_bits(wanted[k], have))
    assert not fault, fault
    return True


def check_rule(text: str) -> bool:
    """Whether it was accepted."""
    try:
        rules = RuleSet.of(text + "\n")
    except AlgsimpError as error:
        assert re.match(r"<rules>:\d+: ", str(error)), f"no place in {error}"
        return False
    for rule in rules.rules[:1]:
        with contextlib.suppress(AlgsimpError):
            str(algsimp.simplify(re.split("<?->", rule.text.partition(":")[2])[0].strip(), rules=rules))
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs, and how many rules")
    options = parser.parse_args()
    accepted, kinds = 0, set()
    for seed in tqdm(range(options.start, options.start + options.count), disable=None):
        for check, given in ((check_program, damaged_program(seed)), (check_rule, damaged_rule(seed))):
            try:
                accepted += check(given)
            except Exception as error:
                if (kind := re.sub(r"\d+", "", repr(error))[:40]) not in kinds:
                    print(f"seed {seed}: {given!r}\n{type(error).__name__}: {error}\n", flush=True)
                kinds.add(kind)
    print(f"{2 * options.count} texts, {accepted} accepted, {len(kinds)} kinds of fault")
    return int(bool(kinds))


if __name__ == "__main__":
    sys.exit(main())
