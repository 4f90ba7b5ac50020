"""What the scripts that start servers on loopback share."""

import socket
import sys


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def require(holds: bool, claim: str, evidence: str = "") -> None:
    if not holds:
        sys.exit(f"Failed: {claim}\n{evidence}".strip())
    print(f"Passed: {claim}", flush=True)
