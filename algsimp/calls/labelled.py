"""pandas and xarray objects: aligned as their own arithmetic aligns them, and labelled again afterwards."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from algsimp.calls.output_axes import Axes
from algsimp.ir.errors import AlgsimpError
from algsimp.write.array_api import ForeignArray

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_Pandas: TypeAlias = "pd.Series | pd.DataFrame"


class Pieces(NamedTuple):
    """One call split into several, such as one for each column."""

    arguments: list[list[ForeignArray]]
    join: Callable[[Sequence[ForeignArray]], ForeignArray]
    """Makes one output from that of each call."""


@dataclass(frozen=True)
class Labels:
    """What aligning the arguments found."""

    shape: tuple[int, ...]
    wrap: Callable[[ForeignArray, Sequence[int]], ForeignArray]
    """Labels an array along some of the aligned axes."""
    is_moved: Callable[[ForeignArray], bool]
    """Whether aligning changed an argument's labels, their order or its axes."""

    def attach(self, array: ForeignArray, axes: Axes | None) -> ForeignArray:
        """The array with labels, if each of its axes is a different one of the arguments'. Else the array."""
        if axes is None or len(set(axes)) < len(axes):
            return array
        known = [axis for axis in axes if axis is not None and axis >= -len(self.shape)]
        fits = len(known) == len(axes) and tuple(self.shape[axis] for axis in known) == tuple(array.shape)
        return self.wrap(array, known) if fits else array


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance`, for the classes of a module that need not be loaded."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name) for name in classes))


def _is_pandas(value: object) -> TypeGuard[_Pandas]:
    return _is_instance(value, "pandas", "Series", "DataFrame")


def _is_data_array(value: object) -> TypeGuard[xr.DataArray]:
    return _is_instance(value, "xarray", "DataArray")


def _is_dataset(value: object) -> TypeGuard[xr.Dataset]:
    return _is_instance(value, "xarray", "Dataset")


def is_labelled(value: object) -> bool:
    return _is_pandas(value) or _is_data_array(value) or _is_dataset(value)


def is_reindexed(arg: ForeignArray, aligned: ForeignArray) -> bool:
    """Whether aligning added labels to the argument, or took some away."""
    return is_labelled(arg) and math.prod(arg.shape) != math.prod(aligned.shape)


def differ_in_variables(args: Sequence[object]) -> bool:
    """Whether some of the arguments are Datasets with different variables."""
    return len({frozenset(x.data_vars) for x in args if _is_dataset(x)}) > 1


def split_datasets(args: Sequence[ForeignArray]) -> Pieces | None:
    """One call for each variable that the Datasets share. None if there is no Dataset."""
    if not (datasets := [x for x in args if _is_dataset(x)]):
        return None
    names = [name for name in datasets[0].data_vars if all(name in x.data_vars for x in datasets)]
    if not names:
        raise AlgsimpError("the datasets have no variable in common")
    parts = [[x[name] if _is_dataset(x) else x for x in args] for name in names]
    dataset, attrs = type(datasets[0]), datasets[0].attrs
    return Pieces(parts, lambda results: dataset(dict(zip(names, results, strict=True)), attrs=attrs))


def split_columns(args: Sequence[ForeignArray]) -> Pieces | None:
    """One call for each column, if the columns of a frame differ in dtype. Otherwise None."""
    objects = [x for x in args if _is_pandas(x)]
    if not any(x.ndim > 1 and len(set(x.dtypes)) > 1 for x in objects):
        return None
    columns = functools.reduce(_outer_join, [x.axes[-1] for x in objects])

    def column(x: ForeignArray, k: int) -> ForeignArray:
        if _is_pandas(x):
            values: ForeignArray = _reindexed(x, columns, -1).iloc[(slice(None), k)[-x.ndim :]]
            return values
        return np.broadcast_to(x, (*x.shape[:-1], len(columns)))[..., k] if np.ndim(x) else x

    parts = [[column(x, k) for x in args] for k in range(len(columns))]
    pandas = sys.modules["pandas"]
    return Pieces(parts, lambda results: pandas.concat(results, axis=1).set_axis(columns, axis=1))


def align(args: Sequence[ForeignArray]) -> tuple[list[ForeignArray], Labels]:
    """The arguments' data, ready to broadcast by position, and their labels."""
    try:
        return _align_xarray(args) if any(map(_is_data_array, args)) else _align_pandas(args)
    except ValueError as error:
        raise AlgsimpError(f"the labelled arguments cannot be combined: {error}") from None


def _align_xarray(args: Sequence[ForeignArray]) -> tuple[list[ForeignArray], Labels]:
    """Lets `apply_ufunc` align the DataArrays, and keeps its empty result as a template for the outputs."""
    xarray = sys.modules["xarray"]
    labelled = {k: x for k, x in enumerate(args) if _is_data_array(x)}
    values = [np.asarray(x) if _is_pandas(x) else x for x in args]

    def take(*arrays: ForeignArray) -> ForeignArray:
        for k, array in zip(labelled, arrays, strict=True):
            values[k] = array
        return np.broadcast_to(False, np.broadcast_shapes(*[array.shape for array in arrays]))

    settings, arrays = xarray.get_options(), list(labelled.values())
    keep_attrs = settings["keep_attrs"] is not False and "drop_conflicts"
    template = xarray.apply_ufunc(
        take, *arrays, join=settings["arithmetic_join"], dask="allowed", keep_attrs=keep_attrs
    )
    template.name = _common_name(arrays)

    def wrap(array: ForeignArray, axes: Sequence[int]) -> xr.DataArray:
        dims = tuple(template.dims[axis] for axis in axes)
        if dims == template.dims:
            return template.copy(deep=False, data=array)
        remaining = {key: x.variable for key, x in template.coords.items() if set(x.dims) <= set(dims)}
        coords = template.coords if len(dims) == template.ndim else remaining
        return xarray.DataArray(array, coords, dims, template.name, template.attrs)

    def is_moved(x: ForeignArray) -> bool:
        return _is_data_array(x) and not (
            x.dims == template.dims[template.ndim - x.ndim :]
            and all(index.equals(template.indexes[name]) for name, index in x.indexes.items())
        )

    return values, Labels(template.shape, wrap, is_moved)


def _align_pandas(args: Sequence[ForeignArray]) -> tuple[list[ForeignArray], Labels]:
    """Joins the labels of each axis. A Series runs along the columns of a frame, as in pandas and NumPy."""
    pandas = sys.modules["pandas"]
    objects = [x for x in args if _is_pandas(x)]
    indexes = [
        functools.reduce(_outer_join, [x.axes[axis] for x in objects if x.ndim >= -axis])
        for axis in range(-max(x.ndim for x in objects), 0)
    ]

    def data(x: _Pandas) -> ForeignArray:
        for axis, index in enumerate(indexes[-x.ndim :], -x.ndim):
            x = _reindexed(x, index, axis)
        for dtype in set(x.dtypes) if x.ndim > 1 else [x.dtype]:
            if not isinstance(dtype, np.dtype) or dtype.kind not in "biufc":
                raise ValueError(f"pandas' dtype {dtype} is not supported: use astype(float) first")
        return np.asarray(x.to_numpy())

    def wrap(array: ForeignArray, axes: Sequence[int]) -> _Pandas | ForeignArray:
        labels = [indexes[axis] for axis in axes]
        if len(labels) == 1:
            name = _common_name(objects) if len(indexes) == 1 else None
            return pandas.Series(array, *labels, name=name, copy=False)
        return pandas.DataFrame(array, *labels, copy=False) if labels else array

    def is_moved(x: ForeignArray) -> bool:
        return _is_pandas(x) and not all(x.axes[k].equals(indexes[k]) for k in range(-x.ndim, 0))

    return [data(x) if _is_pandas(x) else x for x in args], Labels(tuple(map(len, indexes)), wrap, is_moved)


def _common_name(objects: Sequence[pd.Series | xr.DataArray]) -> Hashable:
    names: set[Hashable] = {x.name for x in objects}
    return names.pop() if len(names) == 1 else None


def _reindexed(x: _Pandas, index: pd.Index, axis: int) -> _Pandas:
    return x if x.axes[axis].equals(index) else x.reindex(index, axis=axis % x.ndim)


def _outer_join(first: pd.Index, second: pd.Index) -> pd.Index:
    return first if first.equals(second) else first.join(second, how="outer")
