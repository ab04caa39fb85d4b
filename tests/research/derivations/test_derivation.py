import numpy as np
import pytest

import algsimp
from algsimp import Spec, research
from algsimp.ir.interpret import interpret
from algsimp.ir.node import walk
from algsimp.research.derivations.closure import RESPELL, operands, plain
from algsimp.rewrite.rulebook.fold import canonical, folded
from algsimp.rewrite.rulebook.match import instantiate, matches
from algsimp.rewrite.rulebook.ruleset import STEPS, RuleSet

INPUTS = {
    "x": Spec((5, 4), range=(0.5, 2)), "y": Spec((4,), range=(0.5, 2)), "z": Spec((5, 4)),
    "s": Spec((), range=(1, 3)), "t": Spec((), range=(1, 3)), "m": Spec((4, 4)),
}  # fmt: skip
PROGRAMS = [
    "log(exp(x) * exp(y)) * s * t",
    "log(1 + exp(z)) * z / z",
    "log(1 + z**2 + x/100) + (exp(z) + x - 1)",
    "(x*y + x*z + x*s) / x",
    "sqrt(x*x) * abs(-y) + x**s * x**t",
    "(sin(z)**2 + cos(z)**2) * x + 0*y",
    "log(sum(exp(z), axis=0)) + sum(s * z * 2, axis=0)",
    "u = exp(x) * exp(y)\n(log(u) + u, u / exp(y), x - x)",
    "(x @ m * s) @ m @ y",
    "where(z > 0, exp(x), exp(y)) * sqrt(float64(2) * pi) + 3*x**3 + 2*x**2 + x",
    "(x**2 - y**2) / (x + y) + x/4 + zeros((5, 4))",
]


def differs_only_at(before, after, old, new):
    """Whether `after` is `before` with `new` in the place of some `old`."""
    if before is after or (before is old and after is new):
        return True
    orders = [operands(after), operands(after)[::-1]][: 1 + after.operator.commutative]
    return (
        (before.op, before.attrs) == (after.op, after.attrs)
        and bool(before.args)
        and any(
            all(differs_only_at(*pair, old, new) for pair in zip(operands(before), order, strict=True))
            for order in orders
        )
    )


def replay(result):
    """Checks each step on its own, and that together they lead from the input to the answer."""

    def settled(node):
        return canonical(folded(node) if "fold_constants" in RuleSet.of(result.options.rules).steps else node)

    generator = np.random.default_rng(0)
    arrays = {
        name: generator.uniform(*(spec.range or (0.1, 1)), spec.shape)
        for name, spec in result.original.inputs.items()
    }
    program, steps = result.original, research.derive(result).steps
    wanted = interpret(program, arrays)
    for step in steps:
        before, after = plain(program.outputs), plain(step.program.outputs)
        assert step.old in walk(before)
        assert all(differs_only_at(*pair, step.old, step.new) for pair in zip(before, after, strict=True))
        left, right = (step.new, step.old) if step.backwards else (step.old, step.new)
        if step.rule:
            results = [
                settled(instantiate(step.rule.right, bound, settled))
                for bound in matches(step.rule.left, left)
            ]
            assert right in plain(results)
        elif step.name in (RESPELL, "fold_constants"):
            assert right is plain([settled(left)])[0]
        else:
            assert set(step.name.split(", ")) <= {*STEPS, "log_one_plus"}
        program = step.program
        for have, want in zip(interpret(program, arrays), wanted, strict=True):
            np.testing.assert_allclose(have, want, rtol=1e-10, atol=1e-12, strict=True)
    assert plain(program.outputs) == plain(result.program.outputs)
    return steps


@pytest.mark.parametrize("options", [{}, {"mode": "fast"}, {"mode": "exact"}, {"rules": "rules"}], ids=str)
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_chain_replays(program, options):
    replay(algsimp.simplify(program, INPUTS, **options))


def test_steps_name_their_rules_and_conditions():
    rules = """
        real merge: exp(x) * exp(y) -> exp(x + y)
        real undo: log(exp(x)) -> x
        real plain: abs(x) -> x  if x > 0
        partial cancel: x / x -> 1  if x != 0 and finite(x)
    """
    result = algsimp.simplify("log(exp(abs(x)) * exp(y)) + z/z", INPUTS, rules=rules)
    steps = {step.name: step for step in replay(result)}
    assert list(steps).index("merge") < list(steps).index("undo")
    assert (steps["plain"].proved, steps["cancel"].assumed) == (("x > 0",), ("z != 0", "finite(z)"))
    assert "cancel: z/z -> 1.0  (assuming z != 0 and finite(z))" in result.explain(steps=True)
    assert "Steps" not in result.explain()


def test_a_shared_value_is_rewritten_once():
    lines = ["v = log(exp(x))", *["v = sin(v) * cos(v + 1)"] * 60, "v"]
    result = algsimp.simplify("\n".join(lines), rules="real undo: log(exp(x)) -> x")
    assert [step.name for step in research.derive(result).steps] == ["undo"]


def test_an_unchanged_program_has_no_steps():
    assert str(research.derive(algsimp.simplify("x + y"))) == "nothing was rewritten"
