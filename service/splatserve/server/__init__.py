"""The gRPC server. Its event loop only passes messages; the engine does the work."""
