"""ONNX models that compute splats from a camera and a time."""
