"""Makes XLA compute each sine, cosine and tangent once on a CPU, as the cost model assumes.

XLA takes these functions to be cheap, and copies them into the loop of every value that needs them, even
into one over a larger array. On a CPU they cost more than all the arithmetic around them. XLA never copies a
division, so dividing by ones that it cannot see through leaves the value as it is, and has it stored.
"""

from __future__ import annotations

from collections.abc import Sequence

import jax
from jax.extend import core

from algsimp.compat.compilers.jaxpr_reader import Atom, is_elementwise, spec_of
from algsimp.ir.shapes import nominal_size

_COPIED = ("sin", "cos", "tan")
_FEWEST_ELEMENTS = 256
"""Where no array is this large, one more loop costs about as much as computing the function again."""


def computed_once(equations: Sequence[core.JaxprEqn], outputs: Sequence[Atom]) -> list[core.JaxprEqn]:
    """The equations, with a division after each of these functions that XLA might compute repeatedly."""
    sizes = (nominal_size(spec.shape) for x in equations for y in x.outvars if (spec := spec_of(y.aval)))
    if jax.default_backend() != "cpu" or not any(size >= _FEWEST_ELEMENTS for size in sizes):
        return list(equations)
    is_one_loop = len(outputs) == 1 and all(map(is_elementwise, equations))
    loop = outputs[0].aval if is_one_loop else None  # in it, a value of this type is computed only once
    result, divisions = [], dict[object, core.JaxprEqn]()
    for equation in equations:
        if not _is_costly_to_repeat(equation) or equation.outvars[0].aval == loop:
            result.append(equation)
            continue
        aval = equation.outvars[0].aval
        if aval not in divisions:  # with the same ones, XLA can still merge equal sines
            *ones, divisions[aval] = jax.make_jaxpr(_over_ones)(aval).eqns
            result += ones
        sine, division = core.Var(aval), divisions[aval]
        result.append(equation.replace(outvars=[sine]))
        result.append(division.replace(invars=[sine, division.invars[1]], outvars=equation.outvars))
    return result


def _is_costly_to_repeat(equation: core.JaxprEqn) -> bool:
    if equation.primitive.name not in _COPIED:
        return False
    aval = equation.outvars[0].aval
    return spec_of(aval) is not None and not aval.weak_type and aval.size > 1  # LLVM hoists a scalar


def _over_ones(x: jax.Array) -> jax.Array:
    return jax.lax.div(x, jax.lax.optimization_barrier(jax.numpy.ones(x.shape, x.dtype)))
