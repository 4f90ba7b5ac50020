"""Plain immutable types that every layer shares."""
