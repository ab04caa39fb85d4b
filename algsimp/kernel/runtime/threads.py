"""How many threads a kernel may use."""

from __future__ import annotations

import numbers
import os

from algsimp.ir.errors import AlgsimpError
from algsimp.kernel.runtime.records import Pool

MAX_THREADS = 256
"""The size of the table of workers."""


def _default() -> int:
    # OpenMP takes a list, one count for each level of nesting.
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


pool = Pool(n_threads=min(_default(), MAX_THREADS))
"""The state that the threads share. Compiled code reads the setting there."""


def get_num_threads() -> int:
    """The most threads that one call uses: at first `OMP_NUM_THREADS`, or else the usable cores."""
    return pool.n_threads


def set_num_threads(count: int) -> None:
    """Sets the most threads that one call uses. Results do not depend on it."""
    if not isinstance(count, numbers.Integral) or not 1 <= count <= MAX_THREADS:
        raise AlgsimpError(f"the number of threads must be an integer from 1 to {MAX_THREADS}, not {count!r}")
    pool.n_threads = int(count)
