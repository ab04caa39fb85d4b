"""Hypothesis strategies for specs, programs and arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from algsimp.ir.node import Array
from algsimp.ir.program import Spec
from algsimp.read.inputs import as_spec, as_specs
from algsimp.testing.generate import DTYPES, Example, random_program, random_specs
from algsimp.testing.samples import EVERYDAY, EXTENTS, LAYOUTS, ORDINARY, Sampler, concrete_shapes, extremes

_RANDOMS = st.randoms(use_true_random=False)
_RANDOM_SHARES = st.integers(0, 2**32).map(lambda level: level and 8.0 ** min(level - 6, 0))
"""How much of an array is random: most often all of it. It shrinks by eighths to nothing."""


def specs(
    names: Sequence[str] = ("x", "y", "z"), dtypes: Sequence[DTypeLike] = DTYPES
) -> st.SearchStrategy[dict[str, Spec]]:
    """A spec for each name. They broadcast together; some have ranges, named extents or no elements."""
    return _RANDOMS.map(lambda random: random_specs(random, names, dtypes))


def programs(
    inputs: Mapping[str, object] | st.SearchStrategy[Mapping[str, object]] | None = None,
    *,
    max_steps: int = 6,
) -> st.SearchStrategy[Example]:
    """Well-typed `(text, inputs)` pairs. `inputs` is what `simplify` takes, or a strategy for it."""
    if not isinstance(inputs, st.SearchStrategy):
        inputs = st.just(inputs) if inputs else specs()
    return st.builds(random_program, _RANDOMS, inputs.map(as_specs), st.just(max_steps))


def arrays(spec: object, *, any_data: bool = False, near: Iterable[float] = ()) -> st.SearchStrategy[Array]:
    """Arrays of one spec, as `arguments` draws them."""
    return arguments({"x": as_spec(spec)}, any_data=any_data, near=near).map(lambda drawn: drawn["x"])


def arguments(
    inputs: Mapping[str, object], *, any_data: bool = False, near: Iterable[float] = ()
) -> st.SearchStrategy[dict[str, Array]]:
    """An array for each input, in any memory layout. Named extents agree.

    Elements mostly differ, and rows differ in scale and offset.
    Values are finite, within the declared range and, where there is none, of ordinary magnitude.
    `any_data` lifts all three limits. The values in `near`, and their neighbours, are drawn often.
    """
    declared, near = as_specs(inputs), tuple(near)
    sampler = Sampler(declared, any_data=any_data, near=near)
    patterns = {
        name: st.lists(_elements(spec, *sampler.bounds[name], any_data, near), min_size=1, max_size=12)
        for name, spec in declared.items()
    }

    @st.composite
    def drawn(draw: st.DrawFn) -> dict[str, Array]:
        # Random elements lie over a short pattern that repeats. Shrinking takes them away, and then
        # simplifies the pattern, which is quick however large the array.
        sizes = concrete_shapes(declared, lambda: draw(st.sampled_from(EXTENTS)))
        varied = sampler.values(sizes, draw(st.integers(0, 2**32)))
        arrays = {}
        for name, spec in declared.items():
            count = math.ceil(varied[name].size * draw(_RANDOM_SHARES))
            x = np.resize(np.array(draw(patterns[name]), spec.dtype), sizes[name])
            x.flat[:count] = varied[name].flat[:count]
            arrays[name] = draw(st.sampled_from(LAYOUTS))(x)
        return arrays

    return drawn()


def _elements(
    spec: Spec, low: float, high: float, any_data: bool, near: Sequence[float]
) -> st.SearchStrategy[complex]:
    """Single numbers of the spec's dtype, from `low` to `high`."""
    everyday = [*EVERYDAY, *near]
    if spec.dtype.kind in "biu":
        whole = [round(x) + step for x in everyday if math.isfinite(x) for step in (0, 1, -1)]
        return st.integers(int(low), int(high)) | st.sampled_from(
            [x for x in (*whole, low, high) if low <= x <= high]
        )
    if spec.dtype.kind == "c":
        part = _elements(Spec((), np.finfo(spec.dtype).dtype), low, high, any_data, near)
        return st.builds(complex, part, part)
    smallest = ORDINARY[spec.dtype.itemsize][0]
    with np.errstate(all="ignore"):
        points = np.array([*everyday, 0.5, 0.1, low, high, *extremes(spec.dtype)]).astype(spec.dtype)
        points = np.concatenate(
            [points, *[np.nextafter(points, spec.dtype.type(x)) for x in (np.inf, -np.inf)]]
        )
    sizes = st.builds(
        lambda digits, power: digits / 997 * 10.0**power, st.integers(-997, 997), st.integers(-9, 4)
    )
    floats = st.floats(low, high) | st.sampled_from(points.tolist()) | sizes
    floats |= st.integers(0, 10**6).map(lambda k: low * (1 - k / 1e6) + high * (k / 1e6))

    def rounded(x: float) -> float:
        if not any_data:
            x = min(max(low, x * 0 if abs(x) < min(smallest, (high - low) * 1e-6) else x), high)
        with np.errstate(all="ignore"):
            return float(spec.dtype.type(x))

    return floats.map(rounded)
