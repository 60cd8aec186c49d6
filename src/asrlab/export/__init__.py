"""Writing a bundle as ONNX graphs. `inference/exported.py` runs them."""
