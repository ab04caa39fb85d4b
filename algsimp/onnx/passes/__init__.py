"""The rewrites of an ONNX graph."""
