"""The steps from a function and its example to the graph that `export_onnx` converts."""
