"""The preview in a browser. It is a gRPC client, and needs the `view` extra."""
