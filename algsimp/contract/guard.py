"""What a call must check before it trusts a simplified program."""

from __future__ import annotations

from dataclasses import dataclass

from algsimp.ir.node import Node
from algsimp.ir.program import Program


@dataclass(frozen=True)
class Guard:
    """A simplified program is right wherever all of this holds; elsewhere a call uses `fallback`.

    - Its inputs are finite and within the ranges that it declares.
    - Every node of `conditions` is true.
    - None of its operations overflows, underflows or divides by zero.
    - Its outputs are finite.
    """

    fallback: Program
    """The program as written, with stable forms. It has the same inputs, and assumes nothing of them."""
    conditions: tuple[Node, ...] = ()
    """Boolean nodes over the same inputs. They need not have NumPy's own bits."""
