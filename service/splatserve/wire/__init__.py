"""Protobuf messages to and from scene types. Reading a request validates it."""
