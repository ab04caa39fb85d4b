"""Bounds what rounding can do to a program as written, which is the `safe` contract's measure of error.

It shares no code with the simplifier's own accuracy check, so that each can find the other's faults.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from algsimp.contract.bits import same_values
from algsimp.ir.interpret import bind_extents, compute, evaluate_nodes
from algsimp.ir.node import Array, DType, Node
from algsimp.ir.program import Program

SLACK = 32
"""The contract's factor: an error may be this many times what rounding can do."""
NUDGES = (0, 4, 12, 100)
"""How many perturbed runs to have at each stage. Most answers pass on few; a failure needs all of them."""
_WIDE = np.longdouble

Mask = Array | bool
Values = dict[Node, Array]


class Rounding:
    """Judges other results against `wanted`, the outputs of `function` on `arrays`.

    It perturbs only the inputs. `ProgramRounding` also perturbs each intermediate value.
    """

    nudges: Sequence[int] = NUDGES
    least_eps = 0.0
    """Values are perturbed as if they had at most this precision."""
    flushes_subnormals = False

    def __init__(self, function: Callable[..., Sequence[Array]], arrays: Mapping[str, Array]) -> None:
        self.function, self.arrays = function, arrays
        self.wanted = function(arrays)
        self._random = np.random.default_rng(0)
        self._runs: list[Sequence[Array]] = []

    @np.errstate(all="ignore")
    def explains(self, output: int, have: Array, slack: float = SLACK) -> Array:
        """Where `have` is NumPy's value, or within `slack` times the effect of rounding of the truth."""
        want, info = self.wanted[output], np.finfo(have.dtype)
        floor = info.tiny if self.flushes_subnormals else info.smallest_subnormal
        right = same_values(want, have)
        if right.all():
            return right
        truth = self._truths[output]
        may_be = np.isfinite(have) | (np.isinf(have) & ~np.isfinite(want))
        right |= may_be & (truth.astype(have.dtype) == have)
        truth = np.where(np.isfinite(truth), truth, want)
        # At the very end of the range, a rounding error overflows.
        if have.dtype.kind == "f":
            right |= abs(np.clip(have, -info.max, info.max) / truth - 1) <= slack * info.eps
        for count in self.nudges:
            while len(self._runs) < count:
                self._runs.append(self._nudged_run())
            drifts = abs(_widened(np.array([want, *[run[output] for run in self._runs]])) - truth)
            drift = np.max(drifts, axis=0, where=np.isfinite(drifts), initial=0)
            allowed = slack * (drift + info.eps * abs(truth) + floor)
            right |= np.isfinite(truth) & (abs(have - truth) <= allowed)
            if count == NUDGES[1] and not right.all():
                right |= may_be & self._beyond_reference(output)
            if right.all():
                return right
        # Where no perturbed run is finite, rounding can do more than any finite error.
        unbounded = ~np.isfinite([run[output] for run in self._runs]).any(axis=0) & bool(self._runs)
        return np.asarray(right | (np.isfinite(have) & np.isfinite(want) & unbounded))

    def is_on_an_edge(self, output: int) -> Array:
        """Where the runs so far disagree on whether there is a finite value."""
        finite = np.isfinite([self.wanted[output], *[run[output] for run in self._runs]])
        return np.asarray(finite.any(axis=0) & ~finite.all(axis=0))

    @functools.cached_property
    def _truths(self) -> Sequence[Array]:
        """The function's values in double precision, if it takes that."""
        doubles = {name: _widened(x, np.float64) for name, x in self.arrays.items()}
        is_widened = any(doubles[name].dtype != x.dtype for name, x in self.arrays.items())
        return self._outputs_on(doubles) if is_widened else self.wanted

    def _nudged_run(self) -> Sequence[Array]:
        return self._outputs_on(
            {name: self._nudged(x, x.dtype).astype(x.dtype) for name, x in self.arrays.items()}
        )

    def _outputs_on(self, arrays: Mapping[str, Array]) -> Sequence[Array]:
        with contextlib.suppress(Exception):  # a user's function may refuse what is just outside its domain
            outputs = self.function(arrays)
            if [x.shape for x in outputs] == [x.shape for x in self.wanted]:
                return outputs
        return self.wanted

    def _beyond_reference(self, output: int) -> Mask:
        return False

    def _nudged(self, x: Array, dtype: DType) -> Array:
        """`x` with each nonzero float perturbed by one to two ulps of `dtype`."""
        if dtype.kind not in "fc":
            return x
        info = np.finfo(dtype)
        steps: Array = self._random.uniform(-1, 1, np.shape(x))
        steps += np.sign(steps)
        if dtype.kind == "c":
            # Half the runs keep each direction: a step across it would swamp a part far below the other.
            anywhere = np.exp(2j * np.pi * self._random.random(np.shape(x)))
            steps = steps * (np.sign(x) if len(self._runs) % 2 else anywhere)
        ulp = np.maximum(abs(x) * max(info.eps, self.least_eps), info.smallest_subnormal)
        return np.where(np.isfinite(x) & (x != 0), x + steps * ulp, x)


class ProgramRounding(Rounding):
    """Takes the true value from running `program` in long double, and perturbs every intermediate.

    Steps keep NumPy's values. With `exact_differences`, a difference of two inputs or constants is taken as
    exact.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Array]],
        arrays: Mapping[str, Array],
        program: Program,
        *,
        exact_differences: bool = True,
    ) -> None:
        super().__init__(function, arrays)
        self.program = program
        self._exact = _exact_differences(program) if exact_differences else set()
        self.extents = bind_extents(program, arrays)

    @np.errstate(all="ignore")
    def _evaluate(self, value: Callable[[Node, list[Array]], ArrayLike]) -> Values:
        return evaluate_nodes(self.program.outputs, lambda *args: np.asarray(value(*args)), keep=True)

    def _compute(self, node: Node, operands: list[Array]) -> Array:
        return self.arrays[node.name] if node.op == "input" else compute(node, operands, self.extents)

    @functools.cached_property
    def as_written(self) -> Values:
        return self._evaluate(self._compute)

    def _compute_wide(self, node: Node, operands: list[Array]) -> Array:
        if node.dtype.kind not in "fc":
            return self.as_written[node]
        is_call = node.operator.is_call
        if (node.operator.step and not is_call) or all(arg.dtype.kind not in "fc" for arg in node.args):
            return _widened(self.as_written[node])
        if node.op == "astype":
            return _widened(operands[0].real if node.dtype.kind == "f" else operands[0] + 0j)
        if node in self._exact:
            operands = [_widened(self.as_written[arg]) for arg in node.args]
        if is_call or node.operator.special or node.operator.kind == "opaque":  # these lack long double loops
            operands = [_widened(x, np.float64) for x in operands]
        try:
            return _widened(self._compute(node, operands))
        except np.linalg.LinAlgError:  # the moved matrix is singular
            return _widened(self.as_written[node])

    @functools.cached_property
    def _wide(self) -> Values:
        return self._evaluate(self._compute_wide)

    @functools.cached_property
    def _truths(self) -> Sequence[Array]:
        return [self._wide[node] for node in self.program.outputs]

    def _nudged_run(self) -> Sequence[Array]:
        def nudged(node: Node, operands: list[Array]) -> Array:
            value = self._compute_wide(node, operands)
            return value if node.op == "constant" else self._nudged(value, node.dtype)

        values = self._evaluate(nudged)
        return [values[node] for node in self.program.outputs]

    def _beyond_reference(self, output: int) -> Mask:
        """Where even long double leaves its range, or rounds onto a pole, so that the truth is unknown."""
        lost, absorbed = (self.reached_by(fault)[output] for fault in (self._left_range, self._absorbed))
        want, truth = self.wanted[output], self._truths[output]
        return lost | (absorbed & ~(abs(want - truth) <= abs(truth) / 2) | absorbed & np.isinf(truth))

    def _left_range(self, node: Node) -> Mask:
        """Where the node overflows or underflows even in long double."""
        value, operands = self._wide[node], [self._wide[arg] for arg in node.args]
        record = node.operator
        scales = record.kind in ("elementwise", "reduction") and "add" not in (record.name, record.combiner)
        overflows = record.overflows or (node.is_complex and record.rounds)  # as `sin` does off the real axis
        lost = (np.isinf(value) & (scales and overflows)) | ((value == 0) & (scales and record.underflows))
        for x in operands:
            regular = np.isfinite(x) & (x != 0)
            lost = lost & (regular if node.operator.kind == "elementwise" else regular.all())
        return np.asarray(lost)

    def _absorbed(self, node: Node) -> Mask:
        """Where an operand is lost entirely: in a sum equal to its larger term, or by saturation."""
        value, operands = abs(self._wide[node]), [abs(self._wide[arg]) for arg in node.args]
        if node.op in ("add", "subtract"):
            return np.asarray(
                np.isfinite(value) & (value == np.maximum(*operands)) & (np.minimum(*operands) > 0)
            )
        curved = node.operator.rounds and node.operator.kind == "elementwise"
        limit = np.arctan(_WIDE(np.inf)) if node.op == "arctan" else 1
        return curved and (value == limit) & (operands[-1] > 0) & (operands[-1] != 1)

    def reached_by(self, fault: Callable[[Node], Mask]) -> list[Array]:
        """The elements of each output that depend on one where `fault` holds. A NaN traces them."""

        def marks(node: Node, operands: list[Array]) -> Array:
            clean = np.zeros(self._wide[node].shape)
            if not node.args or node.dtype.kind not in "fc":
                return clean
            if node.op == "where":
                spread = np.where(self.as_written[node.args[0]], *operands[1:])
            elif node.operator.kind == "elementwise":
                spread = np.asarray(sum(operands))
            elif node.operator.kind == "opaque":
                spread = sum(map(np.sum, operands))
            else:
                spread = self._compute(node, operands)
            return np.where(fault(node), np.nan, spread * clean)

        values = self._evaluate(marks)
        return [np.isnan(values[node]) for node in self.program.outputs]

    def is_defined(self) -> list[Array]:
        """The elements of each output on the way to which NumPy met no infinity and no NaN."""
        return [~marked for marked in self.reached_by(lambda node: ~np.isfinite(self.as_written[node]))]


def _exact_differences(program: Program) -> set[Node]:
    """The differences of inputs and constants, but for those that a reflection formula may take away.

    These have a multiple of pi/2, as in `sin(x - pi)`, or are read by a gamma function.
    """
    nodes = program.nodes()
    reflected = {node.args[0] for node in nodes if node.op in ("gamma", "gammaln")}
    differences = (node for node in nodes if node.op == "subtract" and node not in reflected)
    return {node for node in differences if not any(arg.args or _is_right_angles(arg) for arg in node.args)}


def _is_right_angles(node: Node) -> bool:
    """Whether the node is a constant, nonzero multiple of pi/2, to the precision of its dtype."""
    if not isinstance(node.number, float) or not 0.5 < abs(turns := node.number / (np.pi / 2)) < 100:
        return False
    return bool(abs(turns - round(turns)) <= abs(turns) * np.finfo(node.dtype).eps)


def leaves_range(program: Program, arrays: Mapping[str, Array]) -> bool:
    """Whether an operation overflows or underflows when NumPy runs the program."""
    extents = bind_extents(program, arrays)
    try:
        with np.errstate(all="ignore", over="raise", under="raise"):
            evaluate_nodes(
                program.outputs,
                lambda node, operands: (
                    arrays[node.name] if node.op == "input" else compute(node, operands, extents)
                ),
            )
    except FloatingPointError:
        return True
    return False


def _widened(x: ArrayLike, real: type[np.floating] = _WIDE) -> Array:
    """Floats and complex numbers at another precision. Other dtypes stay."""
    array = np.asarray(x)
    if array.dtype.kind not in "fc":
        return array
    return array.astype(real if array.dtype.kind == "f" else np.result_type(real, np.complex64))


def ulps_apart(want: Array, have: Array) -> Array:
    """How many floats lie between the two; inf between NaN and a number.

    Complex numbers are as far apart as their distance, in units of the last place of `want`'s modulus.
    """
    if want.dtype.kind == "c":
        with np.errstate(all="ignore"):
            distance = np.nan_to_num(abs(want - have) / np.spacing(abs(want)), nan=np.inf, posinf=np.inf)
        return np.where(same_values(want, have), 0, distance)

    def rank(x: Array) -> Array:
        size = np.asarray(abs(x)).view(f"i{x.itemsize}").astype(object)
        return np.where(np.signbit(x), -size, size)

    apart = np.asarray(abs(rank(want) - rank(have)), float)
    return np.where(same_values(want, have), 0, np.where(np.isnan(want) | np.isnan(have), np.inf, apart))
