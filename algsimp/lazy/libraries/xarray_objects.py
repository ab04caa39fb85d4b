"""The operations on xarray's DataArrays that mean what NumPy's mean on their data, once axes are matched."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from algsimp.lazy.libraries import dask_arrays, operands
from algsimp.read.trace.foreign import Aligned, Unwrapped
from algsimp.read.trace.operations import Args, Function

if TYPE_CHECKING:
    import xarray as xr
    from xarray.core.utils import Frozen

Attributes = Mapping[Hashable, object]
Shared = dict[Hashable, "xr.Variable"]
"""The coordinates that are the very same objects in several values. The first value to be made fills it."""
_SIMPLE_VALUES = (str, int, float, np.number)


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """All of a DataArray but its data."""

    sizes: Mapping[Hashable, int]
    """The dimensions, in order."""
    coordinates: Mapping[Hashable, xr.Variable]
    """Each coordinate's `Variable`."""
    sources: tuple[xr.DataArray, ...]
    """DataArrays that hold those coordinates between them, with their indexes."""
    name: Hashable
    attrs: Attributes
    is_chunked: bool
    shared: Shared
    contested: frozenset[Hashable] = frozenset()
    """Scalar coordinates on which two operands have differed, so that a source's may not be the result's."""

    @property
    def kind(self) -> type:
        return type(self.sources[0])

    @property
    def is_timed(self) -> bool:
        return not self.is_chunked

    def wrap(self, array: object) -> object:
        first, *others = self.sources
        if tuple(self.sizes) == first.dims:  # several times quicker than the constructor
            result = first.copy(deep=False, data=array)
            result.encoding = {}
        else:
            result, others = self.kind(array, dims=tuple(self.sizes)), [first, *others]
        for source in others:
            result = result.assign_coords(source.coords)
        if self.contested:
            kept = {name: self.coordinates[name] for name in self.contested & self.coordinates.keys()}
            result = result.drop_vars(self.contested, errors="ignore").assign_coords(kept)
        result.name, result.attrs = self.name, dict(self.attrs)
        share(result.coords.variables, result.coords, self.shared)
        return result


def share(variables: Frozen[Hashable, xr.Variable], names: Iterable[Hashable], shared: Shared) -> None:
    """Makes these of a new value's variables the shared ones, so that a change to one shows in all."""
    held = cast("Shared", variables.mapping)
    held.update({name: shared.setdefault(name, held[name]) for name in names})


def shared_after(function: Function, args: Args, given: Sequence[Shared]) -> Shared:
    """xarray passes a lone operand's coordinates on as they are, but for a ufunc of two arguments."""
    is_copied = len(given) > 1 or (len(args) > 1 and isinstance(function, np.ufunc))
    return {} if is_copied else given[0]


def owns(value: object) -> bool:
    """Whether it is a DataArray, pending or not. A subclass may give its operators any meaning."""
    xarray = sys.modules.get("xarray")
    is_real = xarray is not None and type(value) is xarray.DataArray
    return is_real or isinstance(operands.wrapper_of(value), Labels)


def data_of(value: xr.DataArray) -> object | None:
    """A pending value itself, or a real one's NumPy array. None for any other kind of data."""
    if operands.is_pending(value):
        return None if _labels(value).is_chunked else value
    return value.data if operands.is_numpy(value.data) else None


def unwrap(function: Function, args: Args) -> Unwrapped | None:
    """The elementwise `function` on the operands' data, unless xarray would have to align them."""
    labels = [_labels(x) for x in args if owns(x)]
    result = _joined(labels[0], labels[-1]) if len(labels) <= 2 else None
    if result is None:
        return None
    if result.attrs or any(variable.attrs for variable in result.coordinates.values()):
        if (keeps := keeps_attributes(function, len(args))) is None:
            return None
        result = result if keeps else dataclasses.replace(result, attrs={})
    if (shared := shared_after(function, args, [x.shared for x in labels])) is not result.shared:
        result = dataclasses.replace(result, shared=shared)
    shape = tuple(result.sizes.values())
    data = [_aligned(x, tuple(result.sizes)) if owns(x) else _plain(x, shape) for x in args]
    return None if any(x is None for x in data) else Unwrapped(function, data, {}, result)


def _labels(value: xr.DataArray) -> Labels:
    if isinstance(wrapper := operands.wrapper_of(value), Labels):
        return wrapper
    sizes, is_chunked = dict(zip(value.dims, value.shape, strict=True)), value.chunks is not None
    source = value.copy(deep=False)  # its labels may change before the result is computed
    coordinates = dict(value.coords.variables)
    return Labels(sizes, coordinates, (source,), value.name, source.attrs, is_chunked, coordinates)


def _joined(left: Labels, right: Labels) -> Labels | None:
    """The result's labels, if the operands agree on the dimensions that they share, and along them."""
    if left is right:
        return left
    if left.sizes != right.sizes and not _options().get("arithmetic_broadcast", True):
        return None
    if any(left.sizes.get(dim, size) != size for dim, size in right.sizes.items()):
        return None
    sizes, added = {**left.sizes, **right.sizes}, right.coordinates.keys() - left.coordinates.keys()
    for name, variable in (*left.coordinates.items(), *right.coordinates.items()):
        if name in sizes and variable.dims != (name,):  # one operand has selected along the other's dimension
            return None
    shared = {
        name: (x, right.coordinates[name])
        for name, x in left.coordinates.items()
        if name in right.coordinates
    }
    dropped = {name for name, pair in shared.items() if not is_same(*pair)}
    if not all(_are_unequal_scalars(*shared[name]) for name in dropped):
        return None
    if (attrs := without_conflicts(left.attrs, right.attrs)) is None:
        return None
    return Labels(
        sizes,
        {name: x for name, x in {**right.coordinates, **left.coordinates}.items() if name not in dropped},
        left.sources + right.sources if added else left.sources,
        left.name if left.name == right.name else None,
        attrs,
        left.is_chunked or right.is_chunked,
        {},
        left.contested | right.contested | dropped,
    )


def is_same(one: xr.Variable, other: xr.Variable) -> bool:
    """Whether two coordinates' variables have the same kind, values and attributes."""
    return one is other or (type(one) is type(other) and one.dtype == other.dtype and one.identical(other))


def _are_unequal_scalars(one: xr.Variable, other: xr.Variable) -> bool:
    """Whether two coordinates are different scalars, which xarray drops from the result."""
    return not (one.dims or other.dims or one.equals(other))


def without_conflicts(left: Attributes, right: Attributes) -> Attributes | None:
    """The attributes of both, but for those on which they differ. None where only xarray can compare them."""
    merged = {**left, **right}
    for key in left.keys() & right.keys():
        one, other = left[key], right[key]
        if one is other:
            continue
        if not all(isinstance(x, _SIMPLE_VALUES) and x == x for x in (one, other)):
            return None
        if one != other:
            del merged[key]
    return merged


def _options() -> Mapping[str, Hashable]:
    options: Mapping[str, Hashable] = sys.modules["xarray"].get_options()
    return options


def keeps_attributes(function: Function, arity: int) -> bool | None:
    """What xarray does with the attributes of an elementwise function's operands.

    True if it keeps the attributes that do not conflict, False if it keeps only the coordinates', else None.
    """
    return _try_attributes(isinstance(function, np.ufunc), arity, _options()["keep_attrs"])


@functools.cache
def _try_attributes(is_ufunc: bool, arity: int, option: Hashable) -> bool | None:
    """Finds `keeps_attributes` by trying, since it varies with the release and the option `keep_attrs`."""
    xarray = sys.modules["xarray"]
    coordinates = {"x": ("x", [0], {"axis": "X"})}
    left, right = (xarray.DataArray([1.0], coordinates, attrs={key: 0, "both": key}) for key in "ab")
    if arity == 1:
        cases = [((np.exp if is_ufunc else operator.neg)(left), left.attrs)]
    else:
        add: Callable[..., xr.DataArray] = np.add if is_ufunc else operator.add
        cases = [(add(left, right), {"a": 0, "b": 0}), (add(left, 1), left.attrs), (add(1, left), left.attrs)]
    if not all(result["x"].attrs for result, _ in cases):
        return None
    if all(result.attrs == kept for result, kept in cases):
        return True
    return None if any(result.attrs for result, _ in cases) else False


def _aligned(value: xr.DataArray, dims: tuple[Hashable, ...]) -> object | None:
    """The operand's data, with its axes where `dims` has them."""
    own = tuple(_labels(value).sizes) if operands.is_pending(value) else value.dims
    if len(set(own)) < len(own):
        return None
    is_in_place = own == dims[len(dims) - len(own) :]
    axes = tuple(own.index(dim) if dim in own else None for dim in dims)
    if operands.is_pending(value):
        return value if is_in_place else Aligned(value, axes)
    if not (operands.is_numpy(data := value.data) or dask_arrays.is_plain(data)):
        return None
    if not is_in_place:
        data = data.transpose([axis for axis in axes if axis is not None])
        data = data[tuple(None if axis is None else slice(None) for axis in axes)]
    return data if operands.is_numpy(data) else dask_arrays.operand(data)


def _plain(value: object, shape: tuple[int, ...]) -> object | None:
    """An operand without labels, which runs along the last axes."""
    fits = operands.is_number(value) or (operands.is_numpy(value) and operands.stretches_to(value, shape))
    return value if fits else None
