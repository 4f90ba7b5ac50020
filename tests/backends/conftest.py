from tests.support.backends import backend, make_backend  # noqa: F401
