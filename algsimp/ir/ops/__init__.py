"""Operator records, one family a file. `algsimp.ir.operators` gathers them."""
