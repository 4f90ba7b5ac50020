"""The child process: reads a job from stdin, limits itself, and writes its reply to stdout."""

import ctypes
import errno
import json
import math
import os
import resource
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from splatserve.generators.prepare.job import Job
from splatserve.generators.prepare.steps import prepare_model
from splatserve.scene.errors import ModelError

_PR_SET_PDEATHSIG = 1
# The graph that is rewritten, the session's own, and what the session parses or repacks.
_WEIGHT_COPIES = 4
_THREAD_STACK_BYTES = 8 << 20
_GRACE_SECONDS = 5


def main() -> None:
    job = Job(**json.load(sys.stdin))
    _die_with_parent(job)
    _limit_memory(job)
    print(json.dumps(_reply(job)), flush=True)
    os._exit(0)  # tearing the interpreter down would only keep the parent waiting


def _reply(job: Job) -> dict[str, Any]:
    try:
        return asdict(prepare_model(job))
    except ModelError as error:
        return {"model_error": str(error)}
    except MemoryError:
        return {"model_error": job.out_of_memory}
    except OSError as error:
        return {"errno": error.errno or errno.EIO}


def _die_with_parent(job: Job) -> None:
    # Both signals are left to the kernel: a stuck run never returns to Python.
    signal.alarm(math.ceil(job.timeout_seconds) + _GRACE_SECONDS)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != job.parent_id:
        sys.exit("the parent has gone")


def _limit_memory(job: Job) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # elsewhere RLIMIT_DATA does not cover mmap
        data_pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = (
            data_pages * resource.getpagesize()
            + job.threads * _THREAD_STACK_BYTES
            + _WEIGHT_COPIES * job.weights_bytes
            + job.memory_bytes
        )
        inherited, _ = resource.getrlimit(resource.RLIMIT_DATA)
        if inherited == resource.RLIM_INFINITY or limit < inherited:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


if __name__ == "__main__":
    main()
