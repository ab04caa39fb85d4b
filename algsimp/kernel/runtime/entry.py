"""The builtin function behind every call: finds a plan that fits the arguments, and runs it."""

from __future__ import annotations

from algsimp.kernel.runtime import memory
from algsimp.kernel.runtime.abi import (
    NDARRAY,
    NOT_IMPLEMENTED,
    SWAPPED,
    PyArray_NewFromDescr,
    PyArray_Return,
    PyDataMem_SetHandler,
    python,
)
from algsimp.kernel.runtime.errstate import trapped_errors
from algsimp.kernel.runtime.memory import store
from algsimp.kernel.runtime.pool import MAX_RANK, now, run_tasks
from algsimp.kernel.runtime.records import FORMULA_WORDS, UNBOUND, WORD_BYTES, Operation, Passing, Status
from algsimp.kernel.runtime.subset import (
    Word,
    address_of,
    c_int,
    cold,
    double_to_single,
    int_to_double,
    stack,
)
from algsimp.kernel.runtime.threads import pool

LARGE_OUTPUT = 1 << 15
"""Bytes. Smaller blocks come from the C library's heap with no fresh pages."""
STACK_SCRATCH = 1 << 13
"""Bytes that even a thread with a small stack can spare."""
SURELY_SMALL, LARGEST = 1 << 30, 1 << 60
"""A product of two sizes under the first is under the second, which no memory reaches."""
WORK_WORTH_THE_GIL = 32
"""In tasks, so about 0.1 ms. Getting the GIL back from a busy thread can take much longer."""
WORK_PER_BATCH = 1024
"""In tasks, for each thread: a few milliseconds between looks at the clock."""
BETWEEN_SIGNAL_CHECKS = 100_000_000
"""Nanoseconds. Ctrl-C seems immediate, and the GIL is seldom needed."""


def call(self: Word, values: Word, count: Word) -> Word:
    """Returns the outputs, or NotImplemented if no plan fits. `self` is an `Entry`."""
    entry = self.payload
    plan = entry.first_plan
    if entry.heeds_errstate and trapped_errors():
        plan = 0
    while plan and count == entry.n_arguments:
        frame = stack(plan.frame_size)
        if _bind(plan, frame, values, count):
            python.Py_IncRef(plan.owner)  # another thread may drop the plan meanwhile
            result = _run(entry, plan, frame, values)
            python.Py_DecRef(plan.owner)
            return result
        plan = plan.next_plan
    python.Py_IncRef(NOT_IMPLEMENTED)
    return NOT_IMPLEMENTED


def _bind(plan: Word, frame: Word, values: Word, count: Word) -> Word:
    """Fills the frame with the arguments' sizes and addresses. False if they do not fit the plan."""
    for k in range(plan.frame_size):
        frame[k] = plan.frame[k]
    for k in range(count):
        argument = plan.arguments[k]
        value = values[k]
        if value.type != argument.python_type:
            return False
        if argument.passing == Passing.ARRAY:
            if (
                value.dtype.type != argument.dtype_class
                or value.dtype.byteorder == SWAPPED
                or value.ndim != argument.rank
                or value.flags & argument.flag_mask != argument.flag_bits
            ):
                return False
            for axis in range(argument.rank):
                if not value.shape[axis] or not _agrees(frame, argument.extents_at[axis], value.shape[axis]):
                    return False
                if argument.steps_at and not _agrees(frame, argument.steps_at[axis], value.strides[axis]):
                    return False
            frame[argument.address_at] = value.data
        elif argument.passing == Passing.SCALAR:
            frame[argument.address_at] = address_of(value.payload)
        else:
            frame[argument.address_at] = address_of(frame[argument.value_at])
            if not _convert(argument, value, frame[argument.address_at]):
                return False
    return _evaluate_formulas(plan, frame)


def _convert(argument: Word, value: Word, result: Word) -> Word:
    """Writes a Python number to `result` in the input's dtype. False if it does not fit.

    Words are little-endian, so a narrower dtype reads the right bytes.
    """
    if argument.passing == Passing.FLOAT_AS_SINGLE:
        result[0] = double_to_single(value.payload)
        return True
    number = python.PyLong_AsLongLongAndOverflow(value, result)
    if c_int(result[0]) or number < argument.lowest or number > argument.highest:
        return False
    if argument.passing != Passing.INT:
        number = int_to_double(number)
    if argument.passing == Passing.INT_AS_SINGLE:
        number = double_to_single(number)
    result[0] = number
    return True


def _agrees(frame: Word, at: Word, size: Word) -> Word:
    """Gives the place this size, unless an earlier argument gave it another."""
    if frame[at] == UNBOUND:
        frame[at] = size
    elif frame[at] != size:
        return False
    return True


def _evaluate_formulas(plan: Word, frame: Word) -> Word:
    """Computes the derived sizes. False if a requirement fails, or a size is too large for any memory."""
    for k in range(plan.n_formulas):
        operation = plan.formulas[FORMULA_WORDS * k]
        a = frame[plan.formulas[FORMULA_WORDS * k + 1]]
        b = frame[plan.formulas[FORMULA_WORDS * k + 2]]
        if operation == Operation.PRODUCT:
            if a | b > SURELY_SMALL and b and a > LARGEST // b:
                return False
            result = a * b
        elif operation == Operation.SUM:
            result = min(a + b, LARGEST)
        elif operation == Operation.CEILING:
            result = 1
            if a > b:
                result = (a + b - 1) // b
        elif operation == Operation.LEAST:
            result = min(a, b)
        elif a < b:
            result = 1
        elif operation == Operation.BELOW:
            result = 0
        else:
            return False
        frame[plan.formulas[FORMULA_WORDS * k + 3]] = result
    return True


def _run(entry: Word, plan: Word, frame: Word, values: Word) -> Word:
    """Allocates the outputs and computes them. Where a check fails, it calls the entry's handlers."""
    entry.n_calls += 1
    if not plan.n_phases:
        return python.PyObject_Vectorcall(entry.redo_call, values, entry.n_arguments, 0)
    outputs = stack(plan.n_outputs)
    made = _allocate_outputs(plan, frame, outputs)
    status = Status.RAISED
    if made == plan.n_outputs:
        status = _run_in_scratch(plan, frame)
    failures = address_of(frame[plan.failures_at])
    if not status and not failures.failed_blocks:
        return _pack(entry, outputs, made)
    if not status & Status.RAISED and (status | failures.reasons) & Status.OUT_OF_RANGE:
        noted = python.PyObject_CallNoArgs(entry.on_range_miss)
        python.Py_DecRef(noted)
        if not noted:
            status = Status.RAISED
    if not status:
        return _repair(entry, plan, _pack(entry, outputs, made), failures.failed_blocks, values)
    for k in range(made):
        python.Py_DecRef(outputs[k])
    if status & Status.RAISED:
        return 0
    return python.PyObject_Vectorcall(entry.redo_call, values, entry.n_arguments, 0)


@cold
def _repair(entry: Word, plan: Word, result: Word, failed_blocks: Word, values: Word) -> Word:
    """Calls `entry.repair(plan.owner, result, failed_blocks, *values)`, and gives up `result`."""
    if not result:
        return 0
    arguments = stack(3 + entry.n_arguments)
    arguments[0] = plan.owner
    arguments[1] = result
    arguments[2] = python.PyLong_FromUnsignedLongLong(failed_blocks)
    for k in range(entry.n_arguments):
        arguments[3 + k] = values[k]
    repaired = 0
    if arguments[2]:
        repaired = python.PyObject_Vectorcall(entry.repair, arguments, 3 + entry.n_arguments, 0)
    python.Py_DecRef(arguments[2])
    python.Py_DecRef(result)
    return repaired


def _allocate_outputs(plan: Word, frame: Word, outputs: Word) -> Word:
    """Returns how many outputs it made: fewer than all if it raised an error."""
    usual = 0
    made = 0
    while made < plan.n_outputs:
        if not usual and frame[plan.outputs[made].bytes_at] >= LARGE_OUTPUT:
            usual = PyDataMem_SetHandler(store.handler)
            if not usual:
                break
        outputs[made] = _allocate(plan.outputs[made], frame)
        if not outputs[made]:
            break
        made += 1
    if usual:
        python.Py_DecRef(PyDataMem_SetHandler(usual))
        python.Py_DecRef(usual)
    return made


def _allocate(output: Word, frame: Word) -> Word:
    layout = stack(2 * MAX_RANK)
    for k in range(2 * output.output_rank):
        layout[k] = frame[output.layout_at[k]]
    python.Py_IncRef(output.descr)
    strides = address_of(layout[output.output_rank])
    array = PyArray_NewFromDescr(NDARRAY, output.descr, output.output_rank, layout, strides, 0, 0, 0)
    if array:
        frame[output.data_at] = array.data
    return array


def _pack(entry: Word, outputs: Word, count: Word) -> Word:
    if not entry.returns_tuple:
        return PyArray_Return(outputs[0])
    result = python.PyTuple_New(count)
    for k in range(count):
        output = PyArray_Return(outputs[k])
        if result and output:
            python.PyTuple_SetItem(result, k, output)
        else:
            python.Py_DecRef(output)
            python.Py_DecRef(result)
            result = 0
    return result


def _run_in_scratch(plan: Word, frame: Word) -> Word:
    size = frame[plan.scratch_size_at]
    if size <= STACK_SCRATCH:
        frame[plan.scratch_at] = stack(size // WORD_BYTES)
        return _run_phases(plan, frame)
    frame[plan.scratch_at] = memory.take(0, size)
    if not frame[plan.scratch_at]:
        python.PyErr_NoMemory()
        return Status.RAISED
    status = _run_phases(plan, frame)
    memory.give_back(0, frame[plan.scratch_at], size)
    return status


def _run_phases(plan: Word, frame: Word) -> Word:
    for k in range(plan.n_phases):
        phase = plan.phases[k]
        tasks = frame[phase.tasks_at]
        if tasks * frame[phase.weight_at] < WORK_WORTH_THE_GIL:
            status = run_tasks(phase, frame, plan.watched, 0, tasks)
        else:
            status = _run_without_gil(phase, frame, plan.watched, tasks)
        if status:
            return status
    return 0


@cold
def _run_without_gil(phase: Word, frame: Word, watched: Word, tasks: Word) -> Word:
    """Runs the tasks in batches, and takes the GIL back now and then to look for signals."""
    batch = pool.n_threads * max(1, WORK_PER_BATCH // frame[phase.weight_at])
    first = 0
    status = 0
    while first < tasks and not status:
        thread_state = python.PyEval_SaveThread()
        deadline = now() + BETWEEN_SIGNAL_CHECKS
        while first < tasks and not status and now() < deadline:
            status = run_tasks(phase, frame, watched, first, min(first + batch, tasks))
            first += batch
        python.PyEval_RestoreThread(thread_state)
        if c_int(python.PyErr_CheckSignals()):
            return Status.RAISED
    return status
