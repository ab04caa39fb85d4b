"""The simplifier in front of JAX's compiler: `jax.jit(algsimp.jax.simplify(function))`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import numpy as np

from algsimp.budget import Budget
from algsimp.compat.compilers.settings import Change, Settings
from algsimp.ir.errors import AlgsimpTypeError, needs_extra
from algsimp.options import Rules

with needs_extra("jax"):
    import jax
    from jax.custom_derivatives import SymbolicZero
    from jax.extend import core

    from algsimp.compat.compilers.jaxpr_reader import nested, variables
    from algsimp.compat.compilers.jaxpr_writer import simplified

__all__ = ["simplify"]

P = ParamSpec("P")
T = TypeVar("T")


def simplify(
    function: Callable[P, T],
    *,
    mode: str = "safe",
    rules: Rules | None = None,
    budget: Budget | str | None = None,
    report: Callable[[Change], object] | None = None,
) -> Callable[P, T]:
    """A function that computes what `function` does, with its jaxpr simplified.

    Arrays in the arguments are traced, in pytrees too, and all else reaches `function` as it is. The
    derivatives are those of `function`, simplified in their turn.

    Args:
        mode, rules, budget: As for `algsimp.simplify`, but the default budget is "low".
        report: Is called with each region that changes. `print` shows it before and after, with its cost.
    """
    if not callable(function):
        raise AlgsimpTypeError(f"simplify takes a function, not {type(function).__name__}")
    settings = Settings.of(mode, rules, budget, report)

    @functools.wraps(function, updated=())
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        arrays, with_arrays = _split((args, keywords))
        with_results: list[Callable[[Sequence[jax.Array]], T]] = []

        def on_arrays(*tracers: jax.Array) -> list[jax.Array]:
            given, named = with_arrays(tracers)
            results, rebuild = _split(function(*given, **named))
            with_results.append(rebuild)
            return results

        original = jax.make_jaxpr(on_arrays)(*arrays)
        return with_results[-1](_run(original, arrays, settings))

    return call


def _split(tree: T) -> tuple[list[jax.Array], Callable[[Sequence[jax.Array]], T]]:
    """The JAX arrays in a pytree, and a function that builds the tree again with others in their places."""
    leaves, structure = jax.tree.flatten(tree)

    def rebuild(arrays: Sequence[jax.Array]) -> T:
        remaining = iter(arrays)
        rebuilt: T = structure.unflatten([next(remaining) if _is_array(leaf) else leaf for leaf in leaves])
        return rebuilt

    return list(filter(_is_array, leaves)), rebuild


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array) or (type(value) is np.ndarray and value.dtype.kind in "biufc")


def _run(original: core.ClosedJaxpr, arrays: Sequence[jax.Array], settings: Settings) -> Sequence[jax.Array]:
    """Computes the values by the simplified jaxpr, and leaves the derivatives to the original.

    A form with the same values may have a kink, or a derivative that cancels, where the original has none.
    """
    operands = [atom for equation in nested(original.eqns) for atom in equation.invars]
    has_references = not all(isinstance(atom.aval, jax.core.ShapedArray) for atom in operands)
    better = original if has_references else simplified(original, settings)  # `custom_jvp` refuses them
    if better is original:
        return _evaluate(original, *original.consts, *arrays)
    values = jax.custom_jvp(lambda *operands: _evaluate(better, *operands))
    values.defjvp(functools.partial(_jvp, original, settings), symbolic_zeros=True)
    outputs: Sequence[jax.Array] = values(*original.consts, *arrays)
    return outputs


def _jvp(
    original: core.ClosedJaxpr,
    settings: Settings,
    primals: Sequence[jax.Array],
    tangents: Sequence[jax.Array | SymbolicZero],
) -> tuple[Sequence[jax.Array], Sequence[jax.Array | SymbolicZero]]:
    """The original's values and their tangents, simplified together."""
    varied = {k: tangent for k, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)}

    def pushed_forward(primals: Sequence[jax.Array], tangents: list[jax.Array]) -> object:
        def of_varied(*values: jax.Array) -> Sequence[jax.Array]:
            given = dict(zip(varied, values, strict=True))
            return _evaluate(original, *[given.get(k, primal) for k, primal in enumerate(primals)])

        return jax.jvp(of_varied, [primals[k] for k in varied], tangents)

    traced = jax.make_jaxpr(pushed_forward)(primals, list(varied.values()))
    better = simplified(traced, settings.differentiated())
    results = _evaluate(better, *better.consts, *primals, *varied.values())
    count, moved = len(original.out_avals), _computed_from(traced.jaxpr.invars[len(primals) :], traced.eqns)
    return results[:count], [
        # Actual zeros would turn into NaN at an infinite slope further on.
        tangent if isinstance(atom, core.Var) and atom in moved else SymbolicZero(aval.to_tangent_aval())
        for tangent, atom, aval in zip(
            results[count:], traced.jaxpr.outvars[count:], original.out_avals, strict=True
        )
    ]


def _computed_from(sources: Sequence[core.Var], equations: Sequence[core.JaxprEqn]) -> set[core.Var]:
    """`sources`, and the variables that depend on them."""
    found = set(sources)
    for equation in equations:
        if not found.isdisjoint(variables(equation.invars)):
            found.update(equation.outvars)
    return found


def _evaluate(closed: core.ClosedJaxpr, *operands: jax.Array) -> Sequence[jax.Array]:
    """The jaxpr's outputs. `operands` starts with its constants, which may be an outer function's tracers."""
    count = len(closed.consts)
    outputs: Sequence[jax.Array] = jax.core.eval_jaxpr(closed.jaxpr, operands[:count], *operands[count:])
    return outputs
