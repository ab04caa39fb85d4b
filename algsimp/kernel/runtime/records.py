"""The records that Python and compiled code both read."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Iterable
from ctypes import c_char, c_int64
from typing import Any

FIELDS: dict[str, tuple[int, int]] = {}
"""Each field's offset and size. No two records use the same name."""


def record(name: str, *fields: str | tuple[str, Any]) -> Any:
    """A field given by its name alone is a word."""
    typed = [(field, c_int64) if isinstance(field, str) else field for field in fields]
    made = type(name, (ctypes.Structure,), {"_fields_": typed})
    for field, _ in typed:
        if not field.startswith("_"):
            assert field not in FIELDS
            FIELDS[field] = getattr(made, field).offset, getattr(made, field).size
    return made


# A call's sizes and addresses lie in a frame of words. Fields that end in `_at` are indexes into it.
Entry = record(
    "Entry", "first_plan", "n_arguments", "returns_tuple", "heeds_errstate", "redo_call", "repair",
    "on_range_miss", "n_calls",
)  # fmt: skip
Plan = record(
    "Plan", "next_plan", "owner", "arguments", "frame", "frame_size", "formulas", "n_formulas",
    "outputs", "n_outputs", "phases", "n_phases", "scratch_at", "scratch_size_at", "watched", "failures_at",
)  # fmt: skip
Argument = record(
    "Argument", "python_type", "passing", "dtype_class", "rank", "flag_mask", "flag_bits",
    "extents_at", "steps_at", "address_at", "value_at", "lowest", "highest",
)  # fmt: skip
Output = record("Output", "descr", "output_rank", "layout_at", "bytes_at", "data_at")
Phase = record(
    "Phase", "stages", "n_stages", "grid_at", "grid_rank", "tasks_at", "weight_at", "notes_failures_at"
)

# A call on scalars. Its arguments, intermediate values and outputs lie in `slots`, one to a word.
ScalarEntry = record(
    "ScalarEntry", "n_parameters", "lengths", "takes_integers", "slots", "steps", "n_steps", "scalar_watched",
    "output_slots", "n_output_slots", "template", "otherwise", "is_building",
)  # fmt: skip
Step = record("Step", "stage", "step_frame")
Template = record("Template", "builds", "n_items", "items", "block_rank", "block_shape")

# Threads. Padding keeps words that different threads write on different cache lines.
_PADDING = ("_padding", c_char * 128)
Job = record("Job", "phase", "job_frame", "job_watched", "n_shares", "shares", "status")
Worker = record("Worker", "asleep", "alarm", "thread")
Pool = record(
    "Pool", "n_threads", "n_started", "taken", "unaided", "alone_until", "workers", _PADDING,
    "generation", "job", "retiring", _PADDING, "helping", _PADDING,
)  # fmt: skip

Block = record("Block", "next_block", "capacity", "origin")
Store = record("Store", "spare_blocks", "n_spare", "spare_bytes", "n_made", "handler", "numpy_allocator")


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
    """Why a call was given up."""

    OUT_OF_RANGE = 1
    UNTRUSTED = 2
    RAISED = 4


Failures = record("Failures", "failed_blocks", "reasons")
"""A bit for each block of the last phase's outer loop in which a check failed, and the `Status` bits."""

BLOCKS = 64
"""One for each bit of a word."""
NOT_A_VECTOR = -1
"""The length of a scalar parameter."""
UNBOUND = -(2**63)


class Keeper(list[object]):
    """Owns what a record points at."""

    def address(self, item: Any) -> int:
        self.append(item)
        return ctypes.addressof(item)

    def words(self, words: Iterable[int]) -> int:
        listed = list(words)
        return self.address((c_int64 * len(listed))(*listed))

    def records(self, items: Iterable[Any]) -> int:
        """The address of a list of their addresses."""
        return self.words(map(self.address, items))
