"""The ONNX form of each torch function that models call. `export/recorder.py` looks them up."""
