"""Loading machine code."""

import subprocess
import sys

import pytest

SCATTERED = """
import ctypes, mmap
import numpy as np
import algsimp

x = np.linspace(1, 2, 64)
algsimp.simplify("exp(x) + 1")(x)
later = algsimp.simplify("exp(3.7*x)*sin(x)")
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
np.testing.assert_allclose(later(x), np.exp(3.7 * x) * np.sin(x))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places mappings")
def test_a_kernel_loads_where_free_pages_lie_far_apart():
    """As they do once CUDA has reserved its memory."""
    subprocess.run([sys.executable, "-c", SCATTERED], check=True, timeout=300)
