"""Installs splatserve in the two ways that users do, and runs the demo outside the checkout."""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# NVRTC reads the kernels at run time, and clients in other languages are made from the proto.
SHIPPED_FOLDERS = ("kernels/common", "kernels/cuda", "proto")


def run(*command: str | Path, cwd: Path) -> None:
    # A PYTHONPATH into the checkout would hide whatever the package lacks.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run(command, cwd=cwd, env=environment, check=False).returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")


def check_sources(package: Path) -> None:
    for folder in SHIPPED_FOLDERS:
        sources = [path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.*")]
        if not sources:
            sys.exit(f"The checkout has nothing in {folder}; update SHIPPED_FOLDERS.")
        if missing := [str(path) for path in sources if not (package / path).is_file()]:
            sys.exit(f"The installed package lacks {', '.join(missing)}.")


def check_install(requirement: str, environment: Path) -> None:
    print(f"Checking {requirement}", flush=True)
    pip = (environment / "bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check")
    with tempfile.TemporaryDirectory() as name:
        elsewhere = Path(name)
        run(*pip, "install", requirement, cwd=elsewhere)
        check_sources(next(environment.glob("lib/python*/site-packages/splatserve")))
        run(environment / "bin/splatserve", "demo", "-o", "demo.webp", cwd=elsewhere)
        if b"ANMF" not in (elsewhere / "demo.webp").read_bytes():  # the tag of a WebP frame
            sys.exit("The demo did not save an animation.")
        run(*pip, "uninstall", "--yes", "splatserve", cwd=elsewhere)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # With no target named, build makes the sdist and then the wheel from that.
        run(sys.executable, "-m", "build", "--quiet", "--outdir", scratch, ROOT, cwd=scratch)
        # One environment serves both, since the dependencies take the longest to install.
        venv.create(scratch / "venv", with_pip=True, symlinks=True)
        check_install(str(next(scratch.glob("*.whl"))), scratch / "venv")
        check_install(f"git+{ROOT.as_uri()}", scratch / "venv")


if __name__ == "__main__":
    main()
