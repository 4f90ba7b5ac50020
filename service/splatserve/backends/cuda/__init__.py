"""The CUDA back end, whose stages are in kernels/cuda."""
