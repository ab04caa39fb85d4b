"""Compiles the runtime on first use, and makes builtin functions from it."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable

from algsimp.kernel.runtime import entry, machine, memory, subset
from algsimp.kernel.runtime.abi import (
    HANDLER_NAME,
    Allocator,
    Handler,
    Method,
    default_handler,
    keep_forever,
    python,
)
from algsimp.kernel.runtime.pool import retire_workers
from algsimp.kernel.runtime.records import Entry, ScalarEntry
from algsimp.kernel.runtime.scalar_entry import call_on_scalars
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.runtime.threads import pool
from algsimp.kernel.runtime.values import Function

_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x02
"""CPython's flags for a C function's calling convention."""
_ALLOCATOR = (memory.take, memory.take_zeros, memory.resize, memory.give_back)


def builtin(record: Entry) -> Function:
    """`entry.call`, with the record as its `self`."""
    return _bound(_start, record)


def scalar_builtin(record: ScalarEntry) -> Function:
    """`scalar_entry.call_on_scalars`, with the record as its `self`."""
    return _bound(_start_scalars, record)


def _bound(start: Callable[[], Method], record: Entry | ScalarEntry) -> Function:
    with machine.lock:
        method = start()
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Function = new(("PyCFunction_NewEx", python))(ctypes.addressof(method), record, None)
    return function


@functools.cache
def _start_scalars() -> Method:
    code = keep_forever(machine.load(subset.translate([call_on_scalars]), Target.host(), tidy=True))
    return keep_forever(
        Method(b"kernel", code.address(call_on_scalars.__name__), _METH_FASTCALL | _METH_KEYWORDS)
    )


@functools.cache
def _start() -> Method:
    text = subset.translate([entry.call, retire_workers, *_ALLOCATOR])
    code = keep_forever(machine.load(text, Target.host(), tidy=True))
    _install_allocator(Allocator(0, *[code.address(function.__name__) for function in _ALLOCATOR]))
    retire = ctypes.CFUNCTYPE(None)(code.address(retire_workers.__name__))
    os.register_at_fork(before=retire, after_in_child=_forget_workers)
    return keep_forever(Method(b"kernel", code.address(entry.call.__name__), _METH_FASTCALL))


def _install_allocator(allocator: Allocator) -> None:
    handler = keep_forever(Handler(b"algsimp", 1, allocator))
    wrap = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    memory.store.handler = wrap(("PyCapsule_New", python))(ctypes.addressof(handler), HANDLER_NAME, None)
    memory.store.numpy_allocator = ctypes.addressof(default_handler()._allocator)


def _forget_workers() -> None:
    """A child process has none of its parent's threads."""
    pool.n_started = pool.taken = pool.job = pool.helping = pool.retiring = 0
