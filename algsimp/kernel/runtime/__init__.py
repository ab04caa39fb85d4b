"""What all kernels share at run time: argument checks, allocation and threads.

The functions in `entry`, `scalar_entry`, `memory` and `pool` are never run by Python: `subset` translates
them to machine code, once per process.
"""
