"""The IR into ONNX."""
