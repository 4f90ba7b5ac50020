"""Image-to-image ONNX models, which work on a frame before it is encoded."""
