"""Turns LLVM text into machine code in this process."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Iterator

from llvmlite import binding

from algsimp.kernel.runtime.target import Target

_SWITCHES = {
    "enable-misched": False,  # the scheduler would run interleaved chains one after another
    "disable-lsr": True,  # it takes a quarter of a small kernel's time, whose addresses are cheap already
    "disable-machine-licm": True,  # it lifts constants out of a loop, which then has to spill them
}

_WRITABLE_PAGE = "@writable = global i8 1\n"
"""LLVM reserves no room for the addresses of the C functions that a module calls, and llvmlite's memory
manager aborts without it. This makes it reserve a page, which holds 500 of them."""

lock = threading.RLock()
"""Held while LLVM works, and across a fork, so that a child never inherits half a compilation."""

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
if os.name == "posix":
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_loaded: weakref.WeakValueDictionary[tuple[str, Target], Code] = weakref.WeakValueDictionary()
_dropped: collections.deque[binding.ffi.ObjectRef] = collections.deque()


class Code:
    """A module's machine code, which lives as long as this object."""

    def __init__(self, image: bytes) -> None:
        context = binding.create_context()
        module = binding.parse_assembly("", context)
        # llvmlite's memory manager keeps code and constants together, as their 32-bit offsets need.
        self._engine = binding.create_mcjit_compiler(module, _new_machine(Target.host()), use_lmm=True)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(image))
        self._engine.finalize_object()
        weakref.finalize(self, _release, self._engine, context).atexit = False

    def address(self, function: str) -> int:
        with lock:
            return int(self._engine.get_function_address(function))


def _release(*resources: binding.ffi.ObjectRef) -> None:
    """Closes LLVM's objects, now or later. A finaliser may run under any lock, so it never waits."""
    _dropped.extend(resources)
    if lock.acquire(blocking=False):
        try:
            while _dropped:
                _dropped.popleft().close()
        finally:
            lock.release()


def _new_machine(target: Target) -> binding.TargetMachine:
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=1, reloc="pic", codemodel="small", jit=True
    )


_machine = functools.cache(_new_machine)


def assemble(text: str, target: Target, *, tidy: bool = False) -> bytes:
    """Compiles the text to an object file. Kernels need no passes; `tidy` moves variables into registers."""
    with lock, binding.create_context() as context:
        machine = _machine(target)
        header = f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with binding.parse_assembly(header + _WRITABLE_PAGE + text, context) as module:
            module.verify()
            if tidy:
                passes = binding.create_new_module_pass_manager()
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()
                builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
                passes.run(module, builder)
            with _fewer_passes():
                return bytes(machine.emit_object(module))


@contextlib.contextmanager
def _fewer_passes() -> Iterator[None]:
    """Sets `_SWITCHES` for one compilation only, since other users of llvmlite share them."""
    for name, value in _SWITCHES.items():
        binding.set_option("algsimp", f"--{name}={int(value)}")
    try:
        yield
    finally:
        for name, value in _SWITCHES.items():
            binding.set_option("algsimp", f"--{name}={int(not value)}")


def load(text: str, target: Target, *, tidy: bool = False) -> Code:
    """Compiles the text to machine code. Equal texts share their code for as long as anyone holds it."""
    with lock:
        code = _loaded.get((text, target))
        if code is None:
            code = _loaded[text, target] = Code(assemble(text, target, tidy=tidy))
        return code
