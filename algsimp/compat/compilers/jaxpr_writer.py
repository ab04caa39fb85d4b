"""Simplifies a jaxpr: its own regions, and those inside its calls, branches and loops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import jax
from jax.extend import core

from algsimp.compat.compilers.jaxpr_reader import HIGHEST, Atom, nested, read_graph, variables
from algsimp.compat.compilers.regions import Region, plan
from algsimp.compat.compilers.settings import Settings
from algsimp.compat.compilers.writer import traced_outputs
from algsimp.compat.compilers.xla_sharing import computed_once
from algsimp.ir.errors import AlgsimpError

_BODIES = {
    "jit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr", "cond": "branches",
    "scan": "jaxpr", "while": "body_jaxpr",
}  # fmt: skip
"""The parameter that holds a primitive's code. Functions with custom derivatives are left as they are."""
_LOOPS = ("scan", "while")


def simplified(jaxpr: core.Jaxpr | core.ClosedJaxpr, settings: Settings) -> core.Jaxpr | core.ClosedJaxpr:
    """A jaxpr, closed or not, that computes the same more cheaply. It is the same object if none is found."""
    body = getattr(jaxpr, "jaxpr", jaxpr)
    equations = _live(body.eqns, body.outvars)
    regions, settled = plan(read_graph(equations, body.outvars), settings)

    replacements: dict[core.Var, _Replacement] = {}
    for region in regions:
        with contextlib.suppress(AlgsimpError):  # JAX lacks one of the new operators
            replacements |= dict.fromkeys(region.outputs, _Replacement(region, equations))
            settings.report_change(region.answer)

    new_equations, renamed = [], dict[core.Var, Atom]()
    for equation in equations:
        entered = (
            _with_simplified_body(equation, settings) if settled.isdisjoint(equation.outvars) else equation
        )
        new_equations.append(_with_operands(entered, renamed))
        for output in filter(replacements.__contains__, equation.outvars):
            new_equations += replacements[output].equations_up_to(output, renamed)
    outputs = _renamed(body.outvars, renamed)
    new_equations = computed_once(_live(new_equations, outputs), outputs)
    if not replacements and new_equations == equations:
        return jaxpr
    body = body.replace(eqns=new_equations, outvars=outputs)
    return core.ClosedJaxpr(body, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else body


def _live(equations: Sequence[core.JaxprEqn], outputs: Sequence[Atom]) -> list[core.JaxprEqn]:
    """The equations that have an effect or lead to an output."""
    needed, kept = set(variables(outputs)), []
    for equation in reversed(equations):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            needed.update(variables(equation.invars))
            kept.append(equation)
    return kept[::-1]


def _renamed(atoms: Sequence[Atom], renamed: dict[core.Var, Atom]) -> list[Atom]:
    return [atom if isinstance(atom, core.Literal) else renamed.get(atom, atom) for atom in atoms]


def _with_operands(equation: core.JaxprEqn, renamed: dict[core.Var, Atom]) -> core.JaxprEqn:
    if renamed.keys().isdisjoint(variables(equation.invars)):
        return equation
    return equation.replace(invars=_renamed(equation.invars, renamed))


def _with_simplified_body(equation: core.JaxprEqn, settings: Settings) -> core.JaxprEqn:
    """The equation of a call, a branch or a loop with its code simplified. Any other is returned as it is."""
    name = equation.primitive.name
    if name not in _BODIES or (
        name in _LOOPS and settings.options.mode != "fast" and _carries_to_a_step(equation)
    ):
        return equation
    old = equation.params[_BODIES[name]]
    new = tuple(simplified(x, settings) for x in old) if isinstance(old, tuple) else simplified(old, settings)
    return equation if new == old else equation.replace(params={**equation.params, _BODIES[name]: new})


def _carries_to_a_step(loop: core.JaxprEqn) -> bool:
    """Whether a loop's carry may feed a step such as `floor` in the next iteration, judged by its type."""

    def float_types(atoms: Iterable[Atom]) -> set[object]:
        arrays = [atom.aval for atom in atoms if isinstance(atom.aval, jax.core.ShapedArray)]
        return {(x.shape, x.dtype) for x in arrays if jax.dtypes.issubdtype(x.dtype, jax.numpy.inexact)}

    returned = float_types(loop.params[_BODIES[loop.primitive.name]].jaxpr.outvars)
    return any(
        returned & float_types(read_graph(body.eqns, body.outvars).step_sources().intersection(body.invars))
        for body in core.jaxprs_in_params(loop.params)
    )


class _Replacement:
    """A region's new equations, to be handed out one output at a time."""

    def __init__(self, region: Region[core.Var], neighbours: Sequence[core.JaxprEqn]) -> None:
        asks_highest = any(x.params.get("precision") == HIGHEST for x in nested(neighbours))
        precision = "highest" if asks_highest or region.makes_products_of_sums else None
        with jax.default_matmul_precision(precision), jax.numpy_rank_promotion("allow"):
            traced = jax.make_jaxpr(functools.partial(_outputs, region))(*[x.aval for x in region.inputs])
        if traced.consts:
            raise AlgsimpError("the body of a loop can hold no stored constant")
        self._inputs = dict(zip(traced.jaxpr.invars, region.inputs, strict=True))
        self._outputs = dict(zip(region.outputs, traced.jaxpr.outvars, strict=True))
        self._remaining = iter(traced.jaxpr.eqns)
        self._defined = set(self._inputs)

    def equations_up_to(self, output: core.Var, renamed: dict[core.Var, Atom]) -> Iterator[core.JaxprEqn]:
        """The further equations that `output` needs. Its new name goes into `renamed`."""
        new = self._outputs[output]
        while not (isinstance(new, core.Literal) or new in self._defined):
            equation = next(self._remaining)
            self._defined.update(equation.outvars)
            yield _with_operands(equation, self._inputs)
        (renamed[output],) = _renamed([new], self._inputs)


def _outputs(region: Region[core.Var], *tracers: jax.Array) -> list[jax.Array]:
    """The new program's outputs, as weakly typed as those that they replace."""
    outputs = traced_outputs(region.answer.program, tracers)
    return [
        jax.lax.convert_element_type_p.bind(
            x, new_dtype=old.aval.dtype, weak_type=old.aval.weak_type, sharding=None
        )
        for x, old in zip(outputs, region.outputs, strict=True)
    ]
