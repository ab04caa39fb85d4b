"""Arranges a kernel's work into loops and tasks."""
