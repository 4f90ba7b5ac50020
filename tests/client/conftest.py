from tests.support.clients import connect  # noqa: F401 (fixture)
from tests.support.serving import client, models, server  # noqa: F401 (fixtures)
