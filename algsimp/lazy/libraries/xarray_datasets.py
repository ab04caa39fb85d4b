"""Operations on xarray's Datasets. One is recorded as if on a single array, and run for each variable."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from algsimp.ir.node import substitute, variable
from algsimp.ir.program import Program, Spec
from algsimp.lazy.libraries import dask_arrays, operands
from algsimp.lazy.libraries.operands import Function
from algsimp.lazy.libraries.xarray_objects import Attributes, is_same, keeps_attributes, without_conflicts
from algsimp.read.trace.foreign import Foreign, Unwrapped


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """All of a Dataset but its variables' data."""

    template: Any
    """A Dataset with the same coordinates, and variables of the same names and dimensions."""
    attrs: Sequence[Attributes]
    """Each variable's, and last the Dataset's."""

    @property
    def kind(self) -> type:
        return type(self.template)

    @property
    def is_timed(self) -> bool:
        return all(map(operands.is_numpy, _arrays(self.template)))

    def wrap(self, array: Any) -> object:
        names = list(self.template.data_vars)
        result = self.template.copy(deep=False, data=dict(zip(names, array, strict=True)))
        for part, attrs in zip([*map(result.variables.get, names), result], self.attrs, strict=True):
            part.attrs, part.encoding = dict(attrs), {}
        return result


def owns(value: object) -> bool:
    """Whether it is a Dataset, pending or not."""
    xarray = sys.modules.get("xarray")
    return (xarray is not None and type(value) is xarray.Dataset) or isinstance(
        operands.wrapper_of(value), Labels
    )


def layout(dataset: Any) -> Hashable:
    """A key that is equal for Datasets whose variables pair up element by element."""
    return tuple((name, x.dims, x.shape) for name in dataset.data_vars for x in [dataset.variables[name]])


def unwrap(function: Function, args: Sequence[Any]) -> Unwrapped | None:
    """The elementwise `function` of numbers and of alike Datasets, each with variables of one dtype."""
    data = [_operand(x) if owns(x) else x if operands.is_number(x) else None for x in args]
    if len(args) > 2 or any(x is None for x in data):
        return None
    left, right = (labels := [_labels(x) for x in args if owns(x)])[0], labels[-1]
    if not (left.template is right.template or _are_alike(left.template, right.template)):
        return None
    attrs = [x for x in map(without_conflicts, left.attrs, right.attrs) if x is not None]
    option = sys.modules["xarray"].get_options()["keep_attrs"]
    if len(attrs) < len(left.attrs) or not keeps_attributes(
        isinstance(function, np.ufunc), len(args), option
    ):
        return None
    return Unwrapped(function, data, {}, Labels(left.template, attrs))


def by_variable(program: Program, values: Sequence[Any]) -> Iterator[tuple[Program, list[Any]]]:
    """Yields, for each variable of the Datasets in `values`, the program at its shape and the arguments."""
    count = len(next(filter(owns, values)).data_vars)
    for given in zip(*[_arrays(x) if owns(x) else [x] * count for x in values], strict=True):
        pairs = zip(program.inputs.items(), given, strict=True)
        specs = {name: Spec(np.shape(x), spec.dtype) for (name, spec), x in pairs}
        inputs = {program.input_node(name): variable(name, x.dtype, x.shape) for name, x in specs.items()}
        yield Program(specs, substitute(program.outputs, inputs), returns_tuple=True), list(given)


def _arrays(dataset: Any) -> list[Any]:
    return [dataset.variables[name].data for name in dataset.data_vars]


def _operand(dataset: Any) -> object | None:
    """The Dataset as an operand for the tape: one vector that is as long as all its variables."""
    if operands.is_pending(dataset):
        return dataset
    arrays = _arrays(dataset)
    if len({x.dtype for x in arrays}) != 1 or not all(
        operands.is_numpy(x) or dask_arrays.is_plain(x) for x in arrays
    ):
        return None
    return Foreign(dataset, (sum(x.size for x in arrays),), arrays[0].dtype)


def _labels(dataset: Any) -> Labels:
    if isinstance(wrapper := operands.wrapper_of(dataset), Labels):
        return wrapper
    return Labels(dataset, [*[dataset.variables[name].attrs for name in dataset.data_vars], dataset.attrs])


def _are_alike(one: Any, other: Any) -> bool:
    if layout(one) != layout(other) or one.coords.keys() != other.coords.keys():
        return False
    return all(is_same(one.variables[name], other.variables[name]) for name in one.coords)
