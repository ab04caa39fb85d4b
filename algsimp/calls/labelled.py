"""pandas and xarray objects: aligned as their own arithmetic aligns them, and labelled again afterwards."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.ir.program import Program

Axes = tuple[int | None, ...]
"""For each axis of a value, the aligned arguments' axis that it runs along, counted from the end."""


class Pieces(NamedTuple):
    """One call as several."""

    arguments: list[list[Any]]
    join: Callable[[Sequence[Any]], Any]
    """Makes one output from that of each call."""


def _is(value: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name) for name in classes))


def is_labelled(value: Any) -> bool:
    return _is(value, "pandas", "Series", "DataFrame") or _is(value, "xarray", "DataArray", "Dataset")


def is_reindexed(arg: Any, aligned: Any) -> bool:
    """Whether aligning added labels to the argument, or took some away."""
    return is_labelled(arg) and arg.size != aligned.size


@dataclass(frozen=True)
class Labels:
    """The shape of the aligned arguments, and a function that labels an array along some of their axes."""

    shape: tuple[int, ...]
    wrap: Callable[[Any, Any], Any]

    def attach(self, array: Any, axes: Axes | None) -> Any:
        """`array` stays plain unless each of its axes is one of the arguments'."""
        if axes is None or len(set(axes)) < len(axes):
            return array
        extents = dict(enumerate(self.shape, -len(self.shape)))
        fits = tuple(extents.get(axis or 0) for axis in axes) == tuple(array.shape)
        return self.wrap(array, axes) if fits else array


def differ_in_variables(args: Sequence[Any]) -> bool:
    return len({frozenset(x.data_vars) for x in args if _is(x, "xarray", "Dataset")}) > 1


def split_datasets(args: Sequence[Any]) -> Pieces | None:
    """One call for each variable that the datasets share."""
    if not (datasets := [x for x in args if _is(x, "xarray", "Dataset")]):
        return None
    names = [name for name in datasets[0].data_vars if all(name in x.data_vars for x in datasets)]
    if not names:
        raise AlgsimpError("the datasets have no variable in common")
    parts = [[x[name] if _is(x, "xarray", "Dataset") else x for x in args] for name in names]
    dataset, attrs = type(datasets[0]), datasets[0].attrs
    return Pieces(parts, lambda results: dataset(dict(zip(names, results, strict=True)), attrs=attrs))


def split_columns(args: Sequence[Any]) -> Pieces | None:
    """One call for each column, where the columns of a frame differ in dtype."""
    if not any(_is(x, "pandas", "DataFrame") and len(set(x.dtypes)) > 1 for x in args):
        return None
    columns = functools.reduce(_outer_join, [x.axes[-1] for x in args if is_labelled(x)])

    def column(x: Any, k: int) -> Any:
        if is_labelled(x):
            return _reindexed(x, columns, -1).iloc[(slice(None), k)[-x.ndim :]]
        return np.broadcast_to(x, (*x.shape[:-1], len(columns)))[..., k] if np.ndim(x) else x

    parts = [[column(x, k) for x in args] for k in range(len(columns))]
    pandas = sys.modules["pandas"]
    return Pieces(parts, lambda results: pandas.concat(results, axis=1).set_axis(columns, axis=1))


def align(args: Sequence[Any]) -> tuple[list[Any], Labels]:
    """The arguments' data, ready to broadcast by position."""
    try:
        return (
            _align_xarray(args) if any(_is(x, "xarray", "DataArray") for x in args) else _align_pandas(args)
        )
    except ValueError as error:
        raise AlgsimpError(f"the labelled arguments cannot be combined: {error}") from None


def _align_xarray(args: Sequence[Any]) -> tuple[list[Any], Labels]:
    xarray = sys.modules["xarray"]
    places = [k for k, x in enumerate(args) if isinstance(x, xarray.DataArray)]
    values = [np.asarray(x) if _is(x, "pandas", "Series", "DataFrame") else x for x in args]

    def take(*arrays: Any) -> Any:
        for k, array in zip(places, arrays, strict=True):
            values[k] = array
        return np.broadcast_to(False, np.broadcast_shapes(*[array.shape for array in arrays]))

    settings, arrays = xarray.get_options(), [args[k] for k in places]
    keep_attrs = settings["keep_attrs"] is not False and "drop_conflicts"
    template = xarray.apply_ufunc(
        take, *arrays, join=settings["arithmetic_join"], dask="allowed", keep_attrs=keep_attrs
    )
    template.name = _common_name(arrays)

    def wrap(array: Any, axes: tuple[int, ...]) -> Any:
        dims = tuple(template.dims[axis] for axis in axes)
        if dims == template.dims:
            return template.copy(deep=False, data=array)
        coords = {key: x.variable for key, x in template.coords.items() if set(x.dims) <= set(dims)}
        is_whole = len(dims) == template.ndim
        return xarray.DataArray(
            array, template.coords if is_whole else coords, dims, template.name, template.attrs
        )

    return values, Labels(template.shape, wrap)


def _align_pandas(args: Sequence[Any]) -> tuple[list[Any], Labels]:
    """A series runs along the columns of a frame, as in pandas and in NumPy."""
    pandas = sys.modules["pandas"]
    objects = [x for x in args if is_labelled(x)]
    indexes = [
        functools.reduce(_outer_join, [x.axes[axis] for x in objects if x.ndim >= -axis])
        for axis in range(-max(x.ndim for x in objects), 0)
    ]

    def data(x: Any) -> Any:
        for axis, index in enumerate(indexes[-x.ndim :], -x.ndim):
            x = _reindexed(x, index, axis)
        for dtype in set(x.dtypes) if x.ndim > 1 else [x.dtype]:
            if not isinstance(dtype, np.dtype) or dtype.kind not in "biufc":
                raise ValueError(f"pandas' dtype {dtype} is not supported: use astype(float) first")
        return x.to_numpy()

    def wrap(array: Any, axes: tuple[int, ...]) -> Any:
        labels = [indexes[axis] for axis in axes]
        if len(labels) == 1:
            return pandas.Series(
                array, *labels, name=_common_name(objects) if len(indexes) == 1 else None, copy=False
            )
        return pandas.DataFrame(array, *labels, copy=False) if labels else array

    return [data(x) if is_labelled(x) else x for x in args], Labels(tuple(map(len, indexes)), wrap)


def _common_name(objects: Sequence[Any]) -> Any:
    return objects[0].name if len({x.name for x in objects}) == 1 else None


def _reindexed(x: Any, index: Any, axis: int) -> Any:
    return x if x.axes[axis].equals(index) else x.reindex(index, axis=axis % x.ndim)


def _outer_join(first: Any, second: Any) -> Any:
    return first if first.equals(second) else first.join(second, how="outer")


def output_axes(program: Program, values: Sequence[Any]) -> list[Axes | None]:
    """Follows axes through elementwise operators, reductions and transposes. None where the trail ends."""
    shapes = dict(zip(program.inputs, map(np.shape, values), strict=True))
    axes: dict[Node, Axes | None] = {}
    for node in program.nodes():
        known = [found for arg in node.args if (found := axes[arg]) is not None]
        if node.op == "input":
            axes[node] = tuple(range(-len(shapes[node.name]), 0))
        elif node.op == "constant" or not node.shape:
            axes[node] = (None,) * len(node.shape)
        elif len(known) < len(node.args):
            axes[node] = None
        elif node.operator.kind == "elementwise" or node.op == "broadcast_like":
            axes[node] = _merged(known)
        elif node.op == "broadcast_to":
            axes[node] = (
                tuple(range(-len(node.shape), 0))
                if not known[0]
                else _merged([known[0], (None,) * len(node.shape)])
            )
        elif node.operator.kind == "reduction":
            gone, keeps = node.attr("axis"), node.attr("keepdims")
            axes[node] = tuple(
                None if k in gone else x for k, x in enumerate(known[0]) if keeps or k not in gone
            )
        else:
            axes[node] = tuple(known[0][k] for k in node.attr("axes")) if node.op == "transpose" else None
    return [axes[node] for node in program.outputs]


def _merged(operands: Sequence[Axes]) -> Axes | None:
    """The axes of operands broadcast together. None if two different ones meet."""
    columns = [set(column) - {None} for column in itertools.zip_longest(*map(reversed, operands))]
    if any(len(column) > 1 for column in columns):
        return None
    return tuple(column.pop() if column else None for column in reversed(columns))
