from tests.support.serving import client, models, server  # noqa: F401 (fixtures)
