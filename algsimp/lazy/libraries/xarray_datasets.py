"""Operations on xarray's Datasets.

One is recorded as if the variables of each dtype were a single array, and is then run for each variable.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from algsimp.ir.node import substitute, variable
from algsimp.ir.program import Program, Spec
from algsimp.lazy.libraries import dask_arrays, operands
from algsimp.lazy.libraries.xarray_objects import (
    Attributes,
    Shared,
    is_same,
    keeps_attributes,
    share,
    shared_after,
    without_conflicts,
)
from algsimp.read.trace.foreign import Foreign, Unwrapped
from algsimp.read.trace.operations import Args, Function

if TYPE_CHECKING:
    import xarray as xr

Names = tuple[Hashable, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Variables:
    """Those of a Dataset's variables that have one dtype."""

    dataset: xr.Dataset
    names: Names

    def arrays(self) -> list[operands.Shaped]:
        return [self.dataset.variables[name].data for name in self.names]


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """All of a Dataset but its variables' data."""

    template: xr.Dataset
    """A Dataset with the same coordinates, and variables of the same names and dimensions."""
    attrs: Sequence[Attributes]
    """Each variable's, and last the Dataset's."""
    groups: Sequence[Names]
    """The variables of each dtype."""
    shared: Shared

    @property
    def kind(self) -> type:
        return type(self.template)

    @property
    def is_timed(self) -> bool:
        return all(map(operands.is_numpy, Variables(self.template, tuple(self.template.data_vars)).arrays()))

    def wrap(self, array: object) -> object:
        """`array` holds, for each group, the array of each variable."""
        arrays = itertools.chain(*cast("Iterable[Args]", array))
        data = dict(zip(itertools.chain(*self.groups), arrays, strict=True))
        names, result = list(self.template.data_vars), self.template.copy(deep=False, data=data)
        for part, attrs in zip([*map(result.variables.get, names), result], self.attrs, strict=True):
            part.attrs, part.encoding = dict(attrs), {}
        share(result.variables, result.coords, self.shared)
        return result


def owns(value: object) -> bool:
    """Whether it is a Dataset, pending or not."""
    xarray = sys.modules.get("xarray")
    is_real = xarray is not None and type(value) is xarray.Dataset
    return is_real or isinstance(operands.wrapper_of(value), Labels)


def layout(dataset: xr.Dataset, names: Iterable[Hashable]) -> Hashable:
    """A key that is equal for Datasets in which these variables pair up element by element."""
    return tuple((name, x.dims, x.shape) for name in names for x in [dataset.variables[name]])


def unwrap(function: Function, args: Args) -> Unwrapped | None:
    """The elementwise `function` of numbers and of Datasets that have alike variables."""
    if len(args) > 2 or not all(owns(x) or operands.is_number(x) for x in args):
        return None
    left, right = (labels := [_labels(x) for x in args if owns(x)])[0], labels[-1]
    if not left.groups or left.groups != right.groups:
        return None
    if not (left.template is right.template or _are_alike(left.template, right.template)):
        return None
    attrs = [x for x in map(without_conflicts, left.attrs, right.attrs) if x is not None]
    if len(attrs) < len(left.attrs) or not keeps_attributes(function, len(args)):
        return None
    parts = [[_operand(x, k, names) if owns(x) else x for x in args] for k, names in enumerate(left.groups)]
    if any(x is None for part in parts for x in part):
        return None
    shared = shared_after(function, args, [x.shared for x in labels])
    return Unwrapped(function, (), {}, Labels(left.template, attrs, left.groups, shared), parts)


def by_variable(program: Program, values: Args) -> Iterator[tuple[Program, Args]]:
    """Yields, for each of the `Variables` in `values`, the program at its shape and the arguments."""
    count = next(len(x.names) for x in values if type(x) is Variables)
    columns: list[Args] = [x.arrays() if type(x) is Variables else [x] * count for x in values]
    for given in zip(*columns, strict=True):
        pairs = zip(program.inputs.items(), given, strict=True)
        specs = {name: Spec(operands.shape_of(x), spec.dtype) for (name, spec), x in pairs}
        inputs = {program.input_node(name): variable(name, x.dtype, x.shape) for name, x in specs.items()}
        yield Program(specs, substitute(program.outputs, inputs), returns_tuple=True), given


def _operand(dataset: xr.Dataset, group: int, names: Names) -> object | None:
    """One group of variables as an operand for the tape: a vector that is as long as all of them."""
    if operands.is_pending(dataset):
        return dataset.parts[group]
    arrays = (variables := Variables(dataset, names)).arrays()
    if not all(operands.is_numpy(x) or dask_arrays.is_plain(x) for x in arrays):
        return None
    return Foreign(
        variables, (sum(math.prod(x.shape) for x in arrays),), arrays[0].dtype, (id(dataset), group)
    )


def _labels(dataset: xr.Dataset) -> Labels:
    if isinstance(wrapper := operands.wrapper_of(dataset), Labels):
        return wrapper
    variables = {name: dataset.variables[name] for name in dataset.data_vars}
    groups: dict[object, Names] = {}
    for name, x in variables.items():
        groups[x.dtype] = (*groups.get(x.dtype, ()), name)
    attrs = [*[x.attrs for x in variables.values()], dataset.attrs]
    return Labels(dataset, attrs, list(groups.values()), dict(dataset.coords.variables))


def _are_alike(one: xr.Dataset, other: xr.Dataset) -> bool:
    if (
        layout(one, one.data_vars) != layout(other, other.data_vars)
        or one.coords.keys() != other.coords.keys()
    ):
        return False
    return all(is_same(one.variables[name], other.variables[name]) for name in one.coords)
