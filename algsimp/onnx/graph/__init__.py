"""An editable ONNX graph, and what is known of its values."""
