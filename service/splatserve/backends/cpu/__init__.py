"""The SIMD back end, whose stages are in kernels/cpu."""
