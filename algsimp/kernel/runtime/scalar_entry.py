"""The builtin function behind a call on scalars: unpacks them, runs kernels, and builds the whole result."""

from __future__ import annotations

import numpy as np

from algsimp.kernel.runtime.abi import NDARRAY, SWAPPED, PyArray_NewFromDescr, PyArray_Scalar, libc, python
from algsimp.kernel.runtime.errstate import trapped_errors
from algsimp.kernel.runtime.pool import clear_flags
from algsimp.kernel.runtime.records import NOT_A_VECTOR, WORD_BYTES, Builds
from algsimp.kernel.runtime.subset import Word, address_of, c_int, int_to_double, stack

FLOAT, INT, LIST, TUPLE, NUMPY_FLOAT = map(id, (float, int, list, tuple, np.float64))
FLOAT64, FLOAT64_CLASS = id(np.dtype(np.float64)), id(np.dtypes.Float64DType)
EXPONENT_BITS = 0x7FF << 52
"""The exponent field of a float64, which is all ones in an infinity or a NaN."""
SAW_FLOAT, SAW_INTEGER, SAW_OTHER = 1, 2, 4
"""The bits of a set: which kinds of value were among the arguments."""


def call_on_scalars(self: Word, values: Word, count: Word, keywords: Word) -> Word:
    """Returns the whole result, or passes the call to `otherwise`. `self` is a `ScalarEntry`."""
    entry = self.payload
    # An allocation can start a garbage collection, whose finalizers may call this function again.
    if keywords or count != entry.n_parameters or entry.is_building or trapped_errors():
        return python.PyObject_Vectorcall(entry.otherwise, values, count, keywords)
    seen = _unpack(entry, values)
    if seen == SAW_FLOAT | SAW_INTEGER:
        seen = SAW_FLOAT
    if seen != SAW_FLOAT or not _compute(entry):
        return python.PyObject_Vectorcall(entry.otherwise, values, count, keywords)
    entry.is_building = 1
    result = _build(entry.template)
    entry.is_building = 0
    return result


def _unpack(entry: Word, values: Word) -> Word:
    """Fills the first slots. Returns a bit for each kind of value that it saw."""
    slot = entry.slots
    seen = 0
    for k in range(entry.n_parameters):
        if entry.lengths[k] == NOT_A_VECTOR:
            seen |= _read_number(values[k], slot, entry.largest_integer)
            slot += WORD_BYTES
        else:
            seen |= _read_vector(values[k], entry.lengths[k], slot, entry.largest_integer)
            slot += WORD_BYTES * entry.lengths[k]
    return seen


def _read_number(value: Word, slot: Word, largest_integer: Word) -> Word:
    if value.type == FLOAT or value.type == NUMPY_FLOAT:
        slot[0] = value.payload
        return SAW_FLOAT
    if value.type != INT:
        return SAW_OTHER
    overflow = stack(1)
    number = python.PyLong_AsLongLongAndOverflow(value, overflow)
    if c_int(overflow[0]) or number > largest_integer or number < -largest_integer:
        return SAW_OTHER
    slot[0] = int_to_double(number)
    return SAW_INTEGER


def _read_vector(value: Word, length: Word, slots: Word, largest_integer: Word) -> Word:
    if value.type == NDARRAY:
        if value.dtype.type != FLOAT64_CLASS or value.dtype.byteorder == SWAPPED or value.ndim != 1:
            return SAW_OTHER
        if value.shape[0] != length:
            return SAW_OTHER
        for k in range(length):
            slots[k] = (value.data + k * value.strides[0])[0]
        return SAW_FLOAT
    item = python.PyList_GetItem
    if value.type == TUPLE:
        item = python.PyTuple_GetItem
    elif value.type != LIST:
        return SAW_OTHER
    if python.PyObject_Size(value) != length:
        return SAW_OTHER
    seen = 0
    for k in range(length):
        seen |= _read_number(item(value, k), address_of(slots[k]), largest_integer)
    return seen


def _compute(entry: Word) -> Word:
    """False if a check fails, a watched flag is raised, or an output is not finite."""
    clear_flags(entry.scalar_watched)
    for k in range(entry.n_steps):
        if entry.steps[k].stage(entry.steps[k].step_frame, 0):
            return False
    for k in range(entry.n_output_slots):
        if entry.output_slots[k][0] & EXPONENT_BITS == EXPONENT_BITS:
            return False
    if c_int(libc.fetestexcept(entry.scalar_watched)):  # noqa: SIM103 - compiled code has no `not` of a value
        return False
    return True


def _build(template: Word) -> Word:
    if template.builds == Builds.SCALAR:
        return PyArray_Scalar(template.items[0], FLOAT64, 0)
    if template.builds == Builds.ARRAY:
        python.Py_IncRef(FLOAT64)
        array = PyArray_NewFromDescr(NDARRAY, FLOAT64, template.block_rank, template.block_shape, 0, 0, 0, 0)
        if array:
            for k in range(template.n_items):
                array.data[k] = template.items[k][0]
        return array
    new = python.PyList_New
    put = python.PyList_SetItem
    if template.builds == Builds.TUPLE:
        new = python.PyTuple_New
        put = python.PyTuple_SetItem
    container = new(template.n_items)
    if not container:
        return 0
    for k in range(template.n_items):
        item = _build(template.items[k])
        if not item:
            python.Py_DecRef(container)
            return 0
        put(container, k, item)
    return container
