"""Quiet ONNX Runtime sessions that run a model as it is written."""

from __future__ import annotations

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as _state

RUNTIME_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    ValueError,
    *[error for error in vars(_state).values() if isinstance(error, type) and issubclass(error, Exception)],
)
"""The runtime's exceptions have no base class of their own."""


def session(model: bytes | str, threads: int = 0, folder: str = "") -> onnxruntime.InferenceSession:
    """An unoptimised CPU session. `folder` holds the external data of a model given as bytes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
