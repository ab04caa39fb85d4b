"""Random arrays that tell programs apart: with distinct elements, at every scale, and near literals."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.random import Generator

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, DType
from algsimp.ir.program import Spec
from algsimp.ir.shapes import UNKNOWN, Dim

Arrays = Mapping[str, Array]
Size = tuple[int, ...]

ORDINARY = {2: (2.0**-14, 65504.0), 4: (1e-6, 1e6), 8: (1e-30, 1e30)}
"""By item size, the magnitudes at which the contract lets no regrouping leave the dtype's range."""

LAYOUTS: tuple[Callable[[Array], Array], ...] = (
    lambda x: x,
    lambda x: x.copy(order="F"),
    lambda x: np.stack([x, x], axis=-1)[..., 0],
    lambda x: x[::-1].copy()[::-1] if x.ndim else x,
)
"""The same values, laid out in memory in different ways."""

EXTENTS = (1, 2, 3, 7, 70)
"""What a named extent may be. 70 is more than one vector register holds, with a remainder."""
EVERYDAY = (0, 1, -1, 2, 3, -2, 10)
"""Small whole numbers, simplest first."""


class Sampler:
    """Draws arrays for a set of inputs.

    Args:
        any_data: Ignore the ranges, and mix in NaN, infinities and extreme magnitudes.
        near: Values that are drawn often, as are their neighbours, roots, squares and reciprocals.
        every_decade: Follow a declared range towards zero beyond the ordinary magnitudes.
    """

    def __init__(
        self,
        inputs: Mapping[str, Spec],
        *,
        any_data: bool = False,
        near: Iterable[float] = (),
        every_decade: bool = True,
    ) -> None:
        self.inputs, self._any_data, self._every_decade = inputs, any_data, every_decade
        self.bounds = {name: drawn_bounds(name, spec, any_data) for name, spec in inputs.items()}
        self._near = np.array(
            [abs(x) if isinstance(x, complex) else x for x in near if np.isfinite(x)], float
        )
        self._kinds = (
            self._normal, self._normal, self._positive, self._scaled_rows, self._scaled_rows,
            self._one_decade, self._one_decade, self._all_decades, self._special_values, self._literal_scale,
            self._ties,
        )  # fmt: skip

    def draw(self, seed: int) -> dict[str, Array]:
        """One array for each input. Seed 0 gives small, normally distributed, C-ordered ones."""
        random = np.random.default_rng(seed)
        sizes = concrete_shapes(self.inputs, lambda: int(random.choice(EXTENTS)) if seed else 3)
        layouts = [LAYOUTS[random.integers(len(LAYOUTS)) * bool(seed)] for _ in sizes]
        values = self.values(sizes, seed)
        return {name: layout(values[name]) for name, layout in zip(sizes, layouts, strict=True)}

    @np.errstate(all="ignore")
    def values(self, sizes: Mapping[str, Size], seed: int) -> dict[str, Array]:
        """C-ordered arrays of the given shapes. In half of the draws, most inputs are of one kind."""
        random = np.random.default_rng([seed, 1])
        shared, share_of_one_kind = random.integers(len(self._kinds)), random.choice((0.0, 0.85))
        arrays = {}
        for name, spec in self.inputs.items():
            kind = shared if random.random() < share_of_one_kind else random.integers(len(self._kinds))
            arrays[name] = self._array(name, spec, sizes[name], self._kinds[kind * bool(seed)], random)
        return arrays

    def _array(
        self,
        name: str,
        spec: Spec,
        shape: Size,
        kind: Callable[..., Array],
        random: Generator,
    ) -> Array:
        low, high = self.bounds[name]
        if spec.dtype.kind in "biu":
            return self._integers(spec.dtype, int(low), int(high), shape, random)
        real = np.finfo(spec.dtype).dtype
        smallest = self._smallest(spec, low, high)
        whole = np.empty(shape, spec.dtype)
        for part in (whole.real, whole.imag) if spec.dtype.kind == "c" else (whole,):
            x = np.asarray(kind(shape, smallest, low, high, random), float)
            x = np.where((low <= x) & (x <= high), x, -x)
            x = np.where((low <= x) & (x <= high), x, self._inside(shape, low, high, random))
            if kind != self._literal_scale:
                x = np.where(abs(x) < smallest, x * 0, x)
            part[...] = np.clip(x.astype(real), low, high)
            if self._any_data and random.random() < 0.5:
                odd = random.random(shape) < random.choice((0.05, 0.3, 1))
                part[...] = np.where(odd, random.choice(np.array(extremes(real), real), shape), part)
        return whole

    def _smallest(self, spec: Spec, low: float, high: float) -> float:
        """The least magnitude to draw, zero aside."""
        info = np.finfo(spec.dtype)
        if self._any_data or (spec.range and self._every_decade):
            return max(float(info.tiny), low, -high)
        return max(
            min(ORDINARY[info.dtype.itemsize][0], max(-low, high) * 1e-6), low, -high, float(info.tiny)
        )

    @staticmethod
    def _inside(shape: Size, low: float, high: float, random: Generator) -> Array:
        """Uniform over the part of the range that is nearest to zero."""
        centre = min(max(0.0, low), high)
        reach = max(4.0, abs(centre))
        share = random.random(shape)
        return np.asarray(max(low, centre - reach) * (1 - share) + min(high, centre + reach) * share)

    def _integers(self, dtype: DType, low: int, high: int, shape: Size, random: Generator) -> Array:
        centre, reach = min(max(0, low), high), int(random.choice((3, 10, 100, 2**16, 2**62))) * 4
        x = random.integers(max(low, centre - reach), min(high, centre + reach), shape, dtype, endpoint=True)
        marks = [round(mark) + step for mark in (*EVERYDAY, *self._near, low, high) for step in (0, 1, -1)]
        marked = random.choice(np.array([mark for mark in marks if low <= mark <= high], dtype), shape)
        return np.where(random.random(shape) < random.choice((0, 0, 0.3, 1)), marked, x)

    # The kinds of float array. Each takes the shape, the least magnitude, the range and the generator.

    def _normal(self, shape: Size, smallest: float, low: float, high: float, random: Generator) -> Array:
        if high - low < 1e4 and random.random() < 0.5:
            return np.asarray(random.uniform(low, high, shape))
        return np.asarray(random.normal(size=shape))

    def _positive(self, shape: Size, smallest: float, low: float, high: float, random: Generator) -> Array:
        return np.asarray(random.uniform(0, random.choice((1, 1, 10, 100)), shape))

    def _scaled_rows(self, shape: Size, smallest: float, low: float, high: float, random: Generator) -> Array:
        """Each slice along one axis has a scale and an offset of its own."""
        axis = random.integers(len(shape)) if shape and random.random() < 0.5 else 0
        rows = [extent if k == axis else 1 for k, extent in enumerate(shape)]
        unit = min(1.0, (high - low) / 2000) if random.random() < 0.5 else 1.0
        centre = min(max(0.0, low), high)
        offsets = random.choice((-1, 1), rows) * 10 ** random.uniform(-1, 3, rows)
        return np.asarray(
            centre + unit * (offsets + random.normal(size=shape) * 10 ** random.uniform(-3, 2, rows))
        )

    def _one_decade(self, shape: Size, smallest: float, low: float, high: float, random: Generator) -> Array:
        """Magnitudes within one random decade."""
        least, most = np.log10([smallest, max(-low, high, smallest)])
        if random.random() < 0.5 and least < 4 and most > -9:  # where most formulas change their behaviour
            least, most = max(least, -9), min(most, 4)
        signs = random.choice((-1, 1), shape if random.random() < 0.5 else ())
        return np.asarray(signs * 10 ** (random.uniform(least, most) + random.uniform(-0.5, 0.5, shape)))

    def _all_decades(self, shape: Size, smallest: float, low: float, high: float, random: Generator) -> Array:
        """Magnitudes spread evenly over all the decades of the range."""
        least, most = np.log10([smallest, max(-low, high, smallest)])
        return np.asarray(random.choice((-1, 1), shape) * 10 ** random.uniform(least, most, shape))

    def _special_values(
        self, shape: Size, smallest: float, low: float, high: float, random: Generator
    ) -> Array:
        """Literals, small numbers and the ends of the range, exactly or very nearly."""
        marks = random.choice([*EVERYDAY, 0.5, low, high, *self._near, *self._near, *-self._near], shape)
        gaps = random.choice((0, 0, -1, 1), shape) * 10 ** random.uniform(-16, -1, shape)
        return np.asarray(marks * (1 + gaps * random.integers(2)))

    def _literal_scale(
        self, shape: Size, smallest: float, low: float, high: float, random: Generator
    ) -> Array:
        """About as large as one literal, or as its root, square or reciprocal, where a guard term matters."""
        sizes = abs(self._near[self._near != 0])
        scale = (random.choice(sizes) if sizes.size else 1.0) ** random.choice((1, 1, 0.5, 2, -1))
        return np.asarray(scale * random.normal(size=shape))

    def _ties(self, shape: Size, smallest: float, low: float, high: float, random: Generator) -> Array:
        """Small whole numbers and halves, many of them equal."""
        return np.asarray(
            random.integers(-4, 5, shape if random.random() < 0.7 else ()) / random.choice((1, 2))
        )


def drawn_bounds(name: str, spec: Spec, any_data: bool) -> tuple[float, float]:
    """The least and the greatest finite value to draw. An open end stops at the ordinary magnitudes."""
    low, high = limits(Spec((), spec.dtype) if any_data else spec)
    if low > high:
        raise AlgsimpError(f"input {name}: no {spec.dtype} lies in the range {spec.range}")
    if any_data or spec.dtype.kind in "biu":
        return low, high
    largest = ORDINARY[np.finfo(spec.dtype).dtype.itemsize][1]
    bounded = [spec.range is not None and math.isfinite(spec.range[side]) for side in (0, 1)]
    low = low if bounded[0] else max(low, min(-largest, 2 * high))
    return low, high if bounded[1] else min(high, max(largest, 2 * low))


def is_ordinary(arrays: Arrays) -> bool:
    """Whether every float is zero or has an ordinary magnitude."""
    for x in arrays.values():
        if x.dtype.kind in "fc":
            least, most = ORDINARY[np.finfo(x.dtype).dtype.itemsize]
            if ((x != 0) & ((abs(x) < least) | (abs(x) > most))).any():
                return False
    return True


def concrete_shapes(inputs: Mapping[str, Spec], extent: Callable[[], int]) -> dict[str, Size]:
    """Gives each named extent a value. An unknown rank becomes 1 or 2."""
    names = dict.fromkeys(dim for spec in inputs.values() for dim in spec.shape if not isinstance(dim, int))
    values: dict[Dim, int] = {name: extent() for name in names}
    sizes = {name: tuple(int(values.get(dim, dim)) for dim in spec.shape) for name, spec in inputs.items()}
    rows = (3,) * (values.get(UNKNOWN[0], 0) > 3)
    return {name: rows + size if inputs[name].shape == UNKNOWN else size for name, size in sizes.items()}


def limits(spec: Spec) -> tuple[float, float]:
    """The least and the greatest finite value of the dtype that lie in the range."""
    low, high = spec.range or (-math.inf, math.inf)
    if spec.dtype.kind in "biu":
        least, most = (
            (0, 1) if spec.dtype.kind == "b" else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
        )
        return math.ceil(max(low, least)), math.floor(min(high, most))
    largest = float(np.finfo(spec.dtype).max)
    ends = np.clip([low, high], -largest, largest)
    real = np.finfo(spec.dtype).dtype
    rounded = ends.astype(real)
    outside = [rounded[0] < ends[0], rounded[1] > ends[1]]
    with np.errstate(all="ignore"):
        inward = np.nextafter(rounded, np.array([np.inf, -np.inf], real))
    least, most = np.where(outside, inward, rounded).tolist()
    return least, most


def extremes(dtype: DType) -> list[float]:
    """The floats on which tempting rewrites go wrong."""
    info = np.finfo(dtype)
    largest, least = float(info.max), float(info.tiny)
    sizes = [0.0, math.inf, largest, least, float(info.smallest_subnormal), largest**0.6, least**0.6]
    sizes += [math.log(largest) * 1.1, float(info.eps) / 4, 2 / float(info.eps)]
    return [math.nan, *[sign * size for size in sizes for sign in (1, -1)]]
