"""The records that Python and compiled code both read.

A call keeps its sizes and addresses in a frame of 64-bit words. A field whose name ends in `_at` is an index
into the frame, or the address of a list of such indexes. Python objects are given by their addresses.
"""

import ctypes
import enum
import inspect
from collections.abc import Iterable
from ctypes import Structure, c_char, c_int64
from typing import Annotated, TypeVar, get_args

R = TypeVar("R", bound=type[Structure])

WORD_BYTES = ctypes.sizeof(c_int64)
BLOCKS = 64
"""A phase's outer loop is cut into this many blocks for noting failures: one for each bit of a word."""
NOT_A_VECTOR = -1
"""The length of a scalar parameter."""
UNBOUND = -(2**63)
"""Marks a word of the frame that the call has not filled yet. No extent or stride has this value."""
FORMULA_WORDS = 4
"""A formula is an `Operation`, the places of its two operands, and the place of its result."""
CUT_WORDS = 3
"""For each loop: in a grid its extent, chunk and count of pieces; in a box its start, stop and piece."""

FIELDS: dict[str, tuple[int, int]] = {}
"""Each field's offset and size. Compiled code has no types, so no two records may use the same name."""


def record(layout: R) -> R:
    """Lays out a structure from its annotations. A field is a word, unless it is `Annotated` with a C type.

    Compiled code cannot read the fields whose names start with an underscore.
    """
    kinds = inspect.get_annotations(layout)
    layout._fields_ = [(name, c_int64 if kind is int else get_args(kind)[1]) for name, kind in kinds.items()]
    for name in kinds:
        if not name.startswith("_"):
            assert name not in FIELDS
            FIELDS[name] = offset_of(layout, name), getattr(layout, name).size
    return layout


def offset_of(layout: type[Structure], field: str) -> int:
    return int(getattr(layout, field).offset)


@record
class Entry(Structure):
    """The `self` of a kernel's builtin function. The last three fields are the `Handlers`."""

    first_plan: int
    n_arguments: int
    returns_tuple: int
    heeds_errstate: int
    n_calls: int
    redo_call: int
    repair: int
    on_range_miss: int


@record
class Plan(Structure):
    """How to bind and run one kind of call. A kernel's plans form a linked list."""

    next_plan: int
    owner: int
    """The Python object that keeps this record and its code alive."""
    arguments: int
    frame: int
    """The words that each call's frame starts from."""
    frame_size: int
    formulas: int
    n_formulas: int
    outputs: int
    n_outputs: int
    phases: int
    n_phases: int
    scratch_at: int
    scratch_size_at: int
    watched: int
    """The floating-point flags that spoil the result."""
    failures_at: int


@record
class Argument(Structure):
    """What a plan requires of one argument, and where it goes in the frame."""

    python_type: int
    passing: int
    dtype_class: int
    rank: int
    flag_mask: int
    flag_bits: int
    extents_at: int
    steps_at: int
    """For the strides; 0 for a contiguous array."""
    address_at: int
    value_at: int
    """For a Python number, once it is converted."""
    lowest: int
    highest: int


@record
class Output(Structure):
    descr: int
    output_rank: int
    layout_at: int
    """For the extents and then the strides."""
    bytes_at: int
    data_at: int


@record
class Phase(Structure):
    """A grid of independent tasks, each of which runs all the stages on its own box."""

    stages: int
    n_stages: int
    grid_at: int
    grid_rank: int
    tasks_at: int
    weight_at: int
    notes_failures_at: int
    """0 if a failed check ends the call. Otherwise the place of a `Failures` record, and the call goes on."""


@record
class Failures(Structure):
    failed_blocks: int
    """A bit for each block of the last phase's outer loop in which a check failed."""
    reasons: int
    """The `Status` bits of those failures."""


@record
class ScalarEntry(Structure):
    """The `self` of a builtin function on scalars."""

    n_parameters: int
    lengths: int
    largest_integer: int
    slots: int
    """Holds the arguments, the intermediate values and the outputs, one to a word."""
    steps: int
    n_steps: int
    scalar_watched: int
    output_slots: int
    n_output_slots: int
    template: int
    otherwise: int
    is_building: int


@record
class Step(Structure):
    """One kernel of a call on scalars, with a frame that is filled in advance."""

    stage: int
    step_frame: int


@record
class Template(Structure):
    """How to build the result of a call on scalars, or a part of it."""

    builds: int
    n_items: int
    items: int
    block_rank: int
    block_shape: int


@record
class Job(Structure):
    """Tasks that the threads share out. Only compiled code makes one, on its stack."""

    phase: int
    job_frame: int
    job_watched: int
    n_shares: int
    shares: int
    """For each share, its next task and its end."""
    status: int


@record
class Worker(Structure):
    asleep: int
    alarm: int
    """A lock that the worker waits for while it sleeps."""
    thread: int


_Padding = Annotated[bytes, c_char * 128]
"""Keeps words that different threads write on different pairs of cache lines."""


@record
class Pool(Structure):
    n_threads: int
    n_started: int
    taken: int
    """Whether a call has the workers."""
    unaided: int
    """The work done since sleeping workers were last woken."""
    alone_until: int
    """The time before which calls use no workers."""
    workers: int
    _before_job: _Padding
    generation: int
    """Counts the jobs."""
    job: int
    retiring: int
    _before_helping: _Padding
    helping: int
    """How many workers are reading the job."""
    _after_helping: _Padding


@record
class Block(Structure):
    """The header of a block of memory."""

    next_block: int
    capacity: int
    origin: int
    """The address that NumPy's allocator gave."""


@record
class Store(Structure):
    """The freed blocks that are kept, most recent first."""

    spare_blocks: int
    n_spare: int
    spare_bytes: int
    n_made: int
    handler: int
    numpy_allocator: int


class Passing(enum.IntEnum):
    """How an argument is read. Python's numbers are converted to the input's dtype."""

    ARRAY = 0
    SCALAR = 1
    INT = 2
    INT_AS_DOUBLE = 3
    INT_AS_SINGLE = 4
    FLOAT_AS_SINGLE = 5


class Operation(enum.IntEnum):
    """What a formula does with two words of the frame."""

    PRODUCT = 0
    SUM = 1
    CEILING = 2
    LEAST = 3
    BELOW = 4
    REQUIRE_BELOW = 5


class Builds(enum.IntEnum):
    """What a template makes. The items of a list or tuple are templates, and else addresses of floats."""

    SCALAR = 0
    ARRAY = 1
    LIST = 2
    TUPLE = 3


class Status(enum.IntEnum):
    """Why a call was given up. Each is a bit of its own."""

    OUT_OF_RANGE = 1
    UNTRUSTED = 2
    """Any other check failed, or a watched flag was raised."""
    RAISED = 4
    """A Python exception is set."""


class KeepAlive(list[object]):
    """Keeps alive what a record points at."""

    def address(self, item: "Structure | ctypes.Array[c_int64] | ctypes.Array[ctypes.c_double]") -> int:
        self.append(item)
        return ctypes.addressof(item)

    def words(self, words: Iterable[int]) -> int:
        """The address of a copy of the words."""
        listed = list(words)
        return self.address((c_int64 * len(listed))(*listed))

    def records(self, items: Iterable[Structure]) -> int:
        """The address of a list of their addresses."""
        return self.words(map(self.address, items))
