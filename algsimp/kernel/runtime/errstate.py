"""Whether the caller has asked NumPy to act on floating-point errors, which kernels cannot do."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np

from algsimp.kernel.runtime import abi
from algsimp.kernel.runtime.abi import (
    DEFAULT_ERROR_STATE,
    ERROR_STATE_NAME,
    ERROR_STATE_VARIABLE,
    TRAPPING,
    python,
)
from algsimp.kernel.runtime.subset import Word, stack

_STATES_KEPT = 16
"""A program seldom has more `np.errstate` blocks open at once."""


def errors_are_trapped() -> bool:
    """Whether `np.errstate` or `np.seterr` makes an error raise, call, print or log."""
    return _traps(abi.ERROR_STATE.get() if abi.ERROR_STATE else object())


@functools.lru_cache(maxsize=_STATES_KEPT)
def _traps(state: object) -> bool:
    """`state` is only the key of the cache."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


@functools.lru_cache(maxsize=_STATES_KEPT)
def raising_only(errors: tuple[str, ...], current: object) -> object:
    """The `current` value of `abi.ERROR_STATE`, changed to raise at these errors and ignore the others.

    Setting the variable to it takes a fifth of the time that `np.errstate` does.
    """
    assert abi.ERROR_STATE

    def mode(error: str) -> Literal["raise", "ignore"]:
        return "raise" if error in errors else "ignore"

    with np.errstate(divide=mode("divide"), over=mode("over"), under=mode("under"), invalid=mode("invalid")):
        return abi.ERROR_STATE.get()


def trapped_errors() -> Word:
    """`errors_are_trapped`, for compiled code."""
    state = stack(1)
    python.PyContextVar_Get(ERROR_STATE_VARIABLE, 0, state)
    modes = 0
    if state[0] != DEFAULT_ERROR_STATE:
        modes = python.PyCapsule_GetPointer(state[0], ERROR_STATE_NAME).error_modes
    python.Py_DecRef(state[0])
    return modes & TRAPPING
