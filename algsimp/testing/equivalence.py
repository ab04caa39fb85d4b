"""Searches for arguments on which two programs differ."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.contract.bits import same_bits
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, DType
from algsimp.options import Rules
from algsimp.read.inputs import as_specs
from algsimp.rewrite.rulebook.ruleset import RuleSet
from algsimp.testing.differences import describe_arrays, difference
from algsimp.testing.rounding import NUDGES, ProgramRounding, Rounding, leaves_range, ulps_apart
from algsimp.testing.samples import Arrays, Sampler, is_ordinary
from algsimp.testing.shrink import Shrinker
from algsimp.testing.sides import ChangedArgumentError, Side, as_side


class NothingComparedError(AlgsimpError, AssertionError):
    """The first side never gave a value to compare with."""


def assert_equivalent(
    one: object,
    other: object,
    inputs: Mapping[str, object] | None = None,
    *,
    ulps: float | None = None,
    any_data: bool = False,
    check_dtype: bool = True,
    rules: Rules | None = None,
    examples: int = 300,
    seed: int = 0,
) -> None:
    """Raises AssertionError, with a small counterexample, unless `other` can stand in for `one`.

    Shapes, dtypes, integers and booleans must be equal. Wherever a float of `one` is finite, that of `other`
    must be within 32 times what rounding can do to `one`, as in the `safe` contract. Neither side may change
    an argument, and each output of `one` must be finite somewhere.

    Args:
        one: Program text, SymPy expressions, a `Result`, or a function over NumPy, PyTorch or JAX. So is
            `other`. A function may return tuples, lists and dicts of arrays.
        inputs: As in `simplify`. By default, those of `one`.
        ulps: A fixed tolerance instead. 0 asks for the same bits, down to the sign of zero.
        any_data: Also draw NaN, infinities, extreme magnitudes and values outside the declared ranges, and
            compare the results that are not finite too.
        check_dtype: False lets the outputs' dtypes differ, and judges at the lower of the two precisions.
        rules: A rule set whose defined operators program text may use.
    """
    if not (isinstance(examples, int) and examples > 0 and isinstance(seed, int)):
        raise AlgsimpError(
            f"examples must be a positive integer and seed an integer, not {examples!r}, {seed!r}"
        )
    declared, definitions = as_specs(inputs), () if rules is None else RuleSet.of(rules).definitions
    first = as_side(one, declared, definitions)
    second = as_side(other, declared or first.inputs, definitions)
    specs = {**second.inputs, **first.inputs, **declared}
    literals = {x: None for given, side in ((one, first), (other, second)) for x in _literals(given, side)}
    comparison = _Comparison(first, second, ulps, any_data, check_dtype)
    sampler = Sampler(specs, any_data=any_data, near=literals, every_decade=comparison.sees_range_errors)
    for count in range(examples):
        arrays = sampler.draw(abs(seed) * examples + count)
        if comparison.fault(arrays):
            # Shrinking uses fewer perturbed runs, for speed. Its result is checked with all of them.
            shrinker = Shrinker(specs, sampler.bounds, lambda x: bool(comparison.fault(x, NUDGES[:-1])))
            for example in (shrinker.shrunk(arrays), arrays):
                if fault := comparison.fault(example):
                    raise AssertionError(f"not equivalent: {fault}\n{describe_arrays(example)}")
            raise AssertionError(
                f"not equivalent: the results change from call to call\n{describe_arrays(arrays)}"
            )
    comparison.require_comparisons()


def _literals(given: object, side: Side) -> list[float]:
    """The numbers in a side's program or code, which the sampler draws near."""
    if side.program:
        return [node.number for node in side.program.nodes() if node.number is not None]
    constants = getattr(getattr(given, "__code__", None), "co_consts", ())
    return [x for x in (*constants, *(getattr(given, "__defaults__", None) or ())) if type(x) is float]


class _Comparison:
    """Compares two sides on one set of arrays after another, and counts what it could compare."""

    def __init__(
        self, first: Side, second: Side, ulps: float | None, any_data: bool, check_dtype: bool
    ) -> None:
        self._first, self._second = first, second
        self._ulps, self._any_data, self._check_dtype = ulps, any_data, check_dtype
        self.sees_range_errors = first.is_numpy and second.is_numpy
        self._compared: Counter[str] = Counter()
        self._last_error: Exception | None = None

    def fault(self, arrays: Arrays, nudges: Sequence[int] = NUDGES) -> str:
        """How the sides differ on these arrays, or the empty string."""
        range_errors: list[str] = []
        outputs = []
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            with np.errstate(over="call", under="call", call=lambda kind, _: range_errors.append(kind)):
                for label, side in (("first", self._first), ("second", self._second)):
                    try:
                        outputs.append(side.run(arrays))
                    except ChangedArgumentError as error:
                        return f"the {label} changes its argument {error}"
                    except Exception as error:
                        if side is self._second:
                            return f"the second raises {type(error).__name__}: {error}"
                        self._last_error = error  # these arguments are outside its domain
                        return ""
            wanted, got = outputs
            if len(wanted) == len(got) and wanted.keys() != got.keys():
                return f"the first has the outputs {', '.join(wanted)}, and the second has {', '.join(got)}"
            have = [got.get(place, x) for place, x in zip(wanted, got.values(), strict=False)]
            have += list(got.values())[len(wanted) :]
            fault = self._difference(arrays, wanted, have, nudges)
        is_strict = self._any_data or self._ulps is not None
        if (
            fault
            and not is_strict
            and not is_ordinary(arrays)
            and (range_errors or self._leaves_range(arrays))
        ):
            # Beyond the ordinary magnitudes, the order of a product may decide whether it overflows.
            return ""
        for place, x in wanted.items():
            is_compared = self._any_data or x.dtype.kind not in "fc" or not x.size or np.isfinite(x).any()
            self._compared[place] += bool(is_compared)
        return fault

    def _leaves_range(self, arrays: Arrays) -> bool:
        """Whether either side's program overflows or underflows. Kernels and the interpreter set no flags."""
        programs = [side.program for side in (self._first, self._second) if side.program]
        return any(leaves_range(program, arrays) for program in programs)

    def _difference(
        self, arrays: Arrays, wanted: Mapping[str, Array], got: Sequence[Array], nudges: Sequence[int]
    ) -> str:
        program, outputs = self._first.program, list(wanted.values())

        def run(moved: Arrays) -> list[Array]:
            return outputs if moved is arrays else list(self._first.run(moved).values())

        is_traced = program and len(program.outputs) == len(outputs)
        rounding = ProgramRounding(run, arrays, program) if program and is_traced else Rounding(run, arrays)
        rounding.nudges, rounding.flushes_subnormals = nudges, not self.sees_range_errors
        if not self._check_dtype:
            pairs = list(zip(outputs, got, strict=False))
            got = [*[have.astype(_coarser(want, have)) for want, have in pairs], *got[len(pairs) :]]
            outputs_as_compared = [want.astype(_coarser(want, have)) for want, have in pairs]
            rounding.least_eps = max(
                (float(np.finfo(x.dtype).eps) for x in got if x.dtype.kind in "fc"), default=0
            )
        compared = outputs if self._check_dtype else outputs_as_compared + outputs[len(got) :]

        def judge(output: int, have: Array) -> Array:
            want = compared[output]
            if self._ulps is None:
                right = rounding.explains(output, have)
            else:
                right = ulps_apart(want, have) <= self._ulps if self._ulps else same_bits(want, have)
            return right if self._any_data else right | ~np.isfinite(want)

        return difference(compared, got, judge, list(wanted))

    def require_comparisons(self) -> None:
        """Raises unless some value of each output has been compared."""
        if not self._compared:
            cause = (
                f": it raises {type(self._last_error).__name__}: {self._last_error}"
                if self._last_error
                else ""
            )
            raise NothingComparedError(
                f"nothing was compared, as the first gave no result{cause}"
            ) from self._last_error
        for place, count in self._compared.items():
            if not count:
                raise NothingComparedError(
                    f"nothing was compared: output {place} of the first is NaN or infinite on every example; "
                    "declare ranges on which it is defined"
                )


def _coarser(want: Array, have: Array) -> DType:
    """The dtype in which to compare two outputs: complex if either is, at the lower precision."""
    common = np.result_type(want, have)
    if not (floats := [np.finfo(x.dtype).dtype for x in (want, have) if x.dtype.kind in "fc"]):
        return common
    real = min(floats, key=lambda dtype: dtype.itemsize)
    return np.result_type(real, np.complex64) if common.kind == "c" else real
