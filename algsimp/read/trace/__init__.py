"""Python functions over NumPy into the IR, by calling them on lazy arrays."""

import functools

from algsimp.migration import former_name

__getattr__ = functools.partial(former_name, __name__)
