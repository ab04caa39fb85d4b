"""Aligned memory for large outputs and scratch space.

Touching fresh pages costs more than most kernels do, so a few freed blocks are kept for the next call.
All of this runs under the GIL.
"""

from __future__ import annotations

from algsimp.kernel.runtime.abi import keep_forever, libc
from algsimp.kernel.runtime.records import Store
from algsimp.kernel.runtime.subset import Word, cold

SPARE_BYTES = 128 << 20
"""Enough for the outputs of a call on ten million elements, and little beside a process that makes them."""
SPARE_BLOCKS = 512
"""The most blocks that are kept, since `take` searches them in turn."""
LINE = 64
"""The bytes in a cache line."""
PAGE = 4096
"""The bytes in a page of memory."""
STAGGER = 25 * LINE
"""Blocks start at different places in a page, or their streams would compete for the same cache sets."""

store = keep_forever(Store())


def take(context: Word, size: Word) -> Word:
    """A `malloc` that reuses a kept block of the same capacity. Its header lies one line before it."""
    grain = LINE
    while 8 * grain < size:
        grain *= 2
    size = (size + grain - 1) & -grain  # four sizes to an octave, so that nearby lengths share blocks
    previous = 0
    block: Word = store.spare_blocks
    while block and block.capacity != size:
        previous = block
        block = block.next_block
    if not block:
        return _fresh(size)
    _unlink(previous, block)
    return block + LINE


@cold
def _fresh(size: Word) -> Word:
    numpy: Word = store.numpy_allocator
    origin = numpy.malloc(numpy.context, size + LINE + PAGE)
    if not origin:
        return 0
    store.n_made += 1
    block = origin + ((store.n_made * STAGGER - origin) & PAGE - 1)
    block.origin = origin
    block.capacity = size
    return block + LINE


@cold
def _unlink(previous: Word, block: Word) -> None:
    store.n_spare -= 1
    store.spare_bytes -= block.capacity
    if previous:
        previous.next_block = block.next_block
    else:
        store.spare_blocks = block.next_block


@cold
def give_back(context: Word, memory: Word, size: Word) -> None:
    """A `free` that keeps the block."""
    if not memory:
        return
    block = memory - LINE
    block.next_block = store.spare_blocks
    store.spare_blocks = block
    store.n_spare += 1
    store.spare_bytes += block.capacity
    if store.spare_bytes > SPARE_BYTES or store.n_spare > SPARE_BLOCKS:
        _trim()


@cold
def _trim() -> None:
    """Keeps the most recent blocks that fit the limits."""
    previous = 0
    room = SPARE_BYTES
    places = SPARE_BLOCKS // 2
    block: Word = store.spare_blocks
    while block:
        following = block.next_block
        if block.capacity > room or not places:
            _unlink(previous, block)
            numpy: Word = store.numpy_allocator
            numpy.free(numpy.context, block.origin, block.capacity + LINE + PAGE)
        else:
            previous = block
            room -= block.capacity
            places -= 1
        block = following


@cold
def take_zeros(context: Word, count: Word, size: Word) -> Word:
    memory = take(context, count * size)
    if memory:
        libc.memset(memory, 0, count * size)
    return memory


@cold
def resize(context: Word, memory: Word, size: Word) -> Word:
    moved = take(context, size)
    if moved and memory:
        libc.memcpy(moved, memory, min(size, (memory - LINE).capacity))
        give_back(context, memory, 0)
    return moved
