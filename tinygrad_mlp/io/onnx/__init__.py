"""The compiler's graph in ONNX operators. Only an export imports this, as it needs `onnx`."""
