"""Emits a kernel as LLVM text."""
