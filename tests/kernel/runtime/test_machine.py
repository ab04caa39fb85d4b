"""Loading machine code."""

import subprocess
import sys

import pytest

SCATTERED = """
import ctypes, mmap
from algsimp.kernel.runtime import machine
from algsimp.kernel.runtime.target import Target

TEXT = '''
@table = private constant [2 x i64] [i64 5, i64 7]
declare i64 @labs(i64)
define i64 @pick(i64 %k) {
  %at = getelementptr i64, ptr @table, i64 %k
  %size = call i64 @labs(i64 %k) nobuiltin
  %entry = load i64, ptr %at
  %sum = add i64 %entry, %size
  ret i64 %sum
}
'''
image = machine.assemble(TEXT, Target.host())
libc, NO_RESERVE, APART = ctypes.CDLL(None), 0x4000, 1 << 32
libc.mmap.restype = ctypes.c_void_p


def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON | NO_RESERVE, -1, 0)


start = reserve(200 * APART)
if start != ctypes.c_void_p(-1).value:
    while reserve(mmap.PAGESIZE) > start:
        pass
    for k in range(1, 200):
        libc.munmap(ctypes.c_void_p(start + k * APART), ctypes.c_size_t(mmap.PAGESIZE))
code = machine.Code(image)
assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.address("pick"))(1) == 8
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places mappings")
def test_a_kernel_loads_where_free_pages_lie_far_apart():
    """As they do once CUDA has reserved its memory."""
    subprocess.run([sys.executable, "-c", SCATTERED], check=True, timeout=300)
