"""A real `splatserve view` process."""

import subprocess
from contextlib import contextmanager

from tests.support.serving import COMMAND, PATIENCE_SECONDS


@contextmanager
def running_preview(*arguments):
    """Yields the URL of its page, and checks that it then stops cleanly."""
    command = [*COMMAND, "view", "--page-port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stdout if line.startswith("Preview on")).split()[-1]
            process.terminate()
            assert process.wait(PATIENCE_SECONDS) == 0
        finally:
            process.kill()
