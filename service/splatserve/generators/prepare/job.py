"""What the child process is asked to do, and how it is started and stopped."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass

from splatserve.scene.errors import ModelError

_CHILD = "splatserve.generators.prepare.child"


@dataclass(frozen=True, kw_only=True)
class Job:
    model_path: str
    draft_folder: str  # where a rewritten model goes
    weights_bytes: int
    provider_name: str  # that will serve it; the child itself uses only the CPU
    repair_4dgs_sh: bool
    timeout_seconds: float
    memory_bytes: int  # beyond the interpreter and the weights
    threads: int
    parent_id: int

    @property
    def out_of_memory(self) -> str:
        return (
            f"preparing it and running it once takes more than {self.memory_bytes / 2**20:,.0f} "
            "MiB of memory; raise the memory limit if the model is meant to need that"
        )


@dataclass(frozen=True, kw_only=True)
class Outcome:
    rewritten: str | None  # the model's path in the draft; None if the original serves
    facts: str  # as `GraphFacts.to_json` gives them
    notes: list[str]


def run_in_child(job: Job) -> Outcome:
    """Raises ModelError if the model is at fault, and OSError if the draft cannot be written."""
    # A fresh interpreter, since a fork would inherit CUDA's and gRPC's state, and multiprocessing
    # would import the caller's main module again.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", _CHILD],
            input=json.dumps(asdict(job)).encode(),
            capture_output=True,
            timeout=job.timeout_seconds,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the parent to handle
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ModelError(
            f"preparing it and running it once takes more than {job.timeout_seconds:g} s; "
            "look for an endless Loop, or raise the time limit"
        ) from None
    if child.returncode < 0:
        if b"bad_alloc" in child.stderr or b"cannot allocate memory" in child.stderr.lower():
            raise ModelError(job.out_of_memory)
        cause = signal.strsignal(-child.returncode)
        raise ModelError(f"the process that tried it crashed or ran out of memory ({cause})")
    if child.returncode:
        raise RuntimeError(f"preparing failed:\n{child.stderr.decode(errors='replace')}")
    reply = json.loads(child.stdout.splitlines()[-1])
    if "model_error" in reply:
        raise ModelError(reply["model_error"])
    if "errno" in reply:
        raise OSError(reply["errno"], os.strerror(reply["errno"]))
    return Outcome(**reply)
