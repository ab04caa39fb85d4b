"""Compiles the runtime on first use, and makes builtin functions from it."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from algsimp.kernel.runtime import entry, machine, memory, subset, threads
from algsimp.kernel.runtime.abi import (
    HANDLER_NAME,
    Allocator,
    Handler,
    Method,
    default_handler,
    keep_forever,
    python,
)
from algsimp.kernel.runtime.pool import pool, retire_workers
from algsimp.kernel.runtime.scalar_entry import call_on_scalars
from algsimp.kernel.runtime.target import Target

_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x02
"""CPython's flags for a C function's calling convention."""
_ALLOCATOR = (memory.take, memory.take_zeros, memory.resize, memory.give_back)


def builtin(record: Any) -> Callable[..., Any]:
    """`entry.call`, with an `Entry` as its `self`."""
    return _bound(_start, record)


def scalar_builtin(record: Any) -> Callable[..., Any]:
    """`scalar_entry.call_on_scalars`, with a `ScalarEntry` as its `self`."""
    return _bound(_start_scalars, record)


def _bound(start: Callable[[], Any], record: Any) -> Callable[..., Any]:
    with machine.lock:
        method = start()
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = new(("PyCFunction_NewEx", python))(ctypes.addressof(method), record, None)
    return function


@functools.cache
def _start_scalars() -> Any:
    code = keep_forever(machine.load(subset.translate([call_on_scalars]), Target.host(), tidy=True))
    return keep_forever(
        Method(b"kernel", code.address(call_on_scalars.__name__), _METH_FASTCALL | _METH_KEYWORDS)
    )


@functools.cache
def _start() -> Any:
    text = subset.translate([entry.call, retire_workers, *_ALLOCATOR])
    code = keep_forever(machine.load(text, Target.host(), tidy=True))
    _install_allocator(Allocator(0, *[code.address(function.__name__) for function in _ALLOCATOR]))
    threads.move_setting_to(pool)
    retire = ctypes.CFUNCTYPE(None)(code.address(retire_workers.__name__))
    os.register_at_fork(before=retire, after_in_child=_forget_workers)
    return keep_forever(Method(b"kernel", code.address(entry.call.__name__), _METH_FASTCALL))


def _install_allocator(allocator: Any) -> None:
    handler = keep_forever(Handler(b"algsimp", 1, allocator))
    wrap = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    memory.store.handler = wrap(("PyCapsule_New", python))(ctypes.addressof(handler), HANDLER_NAME, None)
    memory.store.numpy_allocator = default_handler() + Handler._allocator.offset


def _forget_workers() -> None:
    pool.n_started = pool.taken = pool.job = pool.helping = pool.retiring = 0
