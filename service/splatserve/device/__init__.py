"""Arrays, a stream and kernels, on the host or on a GPU. Only this package knows CuPy."""
