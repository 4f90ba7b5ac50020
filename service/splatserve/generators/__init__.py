"""ONNX models that compute splats from a camera and a time."""

import os

# Unless this is set before it is imported, ONNX Runtime uploads usage data to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
