"""Every check that a call makes before it trusts a kernel. Kernels only carry them out.

Most checks are bounds, which cost a kernel one `min` or `max` a vector and let NaN pass.
"""
