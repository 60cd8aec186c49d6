"""Writing a bundle as ONNX graphs, which `runtime/onnx_backend.py` runs."""
