"""Builds the images of HEAD with buildah, and tries them on loopback. It needs root, not Docker."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loopback import free_port, require

from splatserve import Client

ROOT = Path(__file__).resolve().parents[1]
USER_ID = "10001"
LOCAL_BASE = "localhost/base"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Buildah:
    """Keeps its images in `folder`, apart from the user's own."""

    def __init__(self, folder: Path) -> None:
        self.command = ["buildah", f"--root={folder / 'root'}", f"--runroot={folder / 'run'}"]

    def __call__(self, *arguments: str | Path) -> str:
        return subprocess.check_output([*self.command, *arguments], text=True).strip()

    def inside(self, container: str, *command: str, **variables: object) -> list[str]:
        settings = [f"--env={name}={value}" for name, value in variables.items()]
        return [*self.command, "run", "--isolation=chroot", *settings, container, "--", *command]


def make_base(buildah: Buildah, scratch: Path) -> None:
    """A stand-in for the default base image, from Debian's packages."""
    archive = scratch / "base.tar"
    packages = "--include=python3,python3-venv,python3-dev,ca-certificates"
    # So that it trusts the same package index as this machine does.
    trust = f"--customize-hook=upload {CERTIFICATES} {CERTIFICATES}"
    command = ["mmdebstrap", "--quiet", "--variant=apt", packages, trust, "bookworm", str(archive)]
    subprocess.run(command, check=True)
    container = buildah("from", "scratch")
    buildah("add", "--quiet", container, archive, "/")
    path = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
    buildah("config", "--env", path, "--env", f"PIP_CERT={CERTIFICATES}", container)
    buildah("commit", "--quiet", "--rm", container, LOCAL_BASE)


def build(buildah: Buildah, source: Path, target: str, arguments: list[str]) -> str:
    """Returns a container made from the image."""
    # Only Docker's format has room for a health check.
    options = ["--isolation=chroot", "--format=docker", "--layers", f"--target={target}"]
    options += [f"--build-arg={argument}" for argument in arguments]
    subprocess.run([*buildah.command, "bud", *options, f"--tag={target}", source], check=True)
    return buildah("from", "--pull-never", f"localhost/{target}")


def capture(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def check_contents(buildah: Buildah, container: str, *, video: bool) -> None:
    def shell(script: str) -> str:
        return subprocess.check_output(buildah.inside(container, "sh", "-c", script), text=True)

    require(shell("id -u").strip() == USER_ID, f"it runs as user {USER_ID}")
    require(not shell("find /usr /opt -name cc1plus -o -name nvcc"), "it holds no compiler")
    has_pyav = bool(shell("find /opt/splatserve -name 'av-*.dist-info'"))
    require(has_pyav == video, f"it {'holds' if video else 'lacks'} PyAV")
    listing = shell("ls /opt/splatserve/lib/*/site-packages").lower().split()
    installed = {name.removesuffix(".dist-info") for name in listing if name.endswith("dist-info")}
    lines = (ROOT / "deploy/constraints.txt").read_text().splitlines()
    pins = {line.split()[0].replace("-", "_").replace("==", "-") for line in lines}
    loose = sorted(name for name in installed - pins if not name.startswith("splatserve-"))
    require(not loose, "every package is pinned", str(loose))
    print(f"Installed size: {shell('du -sm /opt/splatserve').split()[0]} MiB")


@contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as server:
        try:
            assert server.stdout is not None
            ready = next((line for line in server.stdout if line.startswith("Listening on ")), "")
            require(bool(ready), "the server starts")
            yield ready.split()[-1]
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def check_serving(buildah: Buildah, container: str) -> None:
    config = json.loads(buildah("inspect", container))["Docker"]["config"]
    ports = {"SPLATSERVE_PORT": 0, "SPLATSERVE_HTTP_PORT": free_port()}
    probe = buildah.inside(container, *config["Healthcheck"]["Test"][1:], **ports)
    require(capture(probe).returncode != 0, "the health check fails with no server")
    start = (*config["Entrypoint"], *config["Cmd"])
    # The container shares this machine's network.
    server = buildah.inside(container, *start, SPLATSERVE_HOST="127.0.0.1", **ports)
    with serving(server) as address, Client(address, timeout_seconds=120) as client:
        require(bool(client.render("demo").color.to_numpy().any()), "it serves a frame")
        require(capture(probe).returncode == 0, "the health check passes")


def check_doctor(buildah: Buildah, container: str) -> None:
    """The container is given no GPU, whatever this machine has."""
    doctor = capture(buildah.inside(container, "splatserve", "doctor"))
    print(doctor.stdout)
    said = " ".join(doctor.stdout.split())
    require(doctor.returncode == 1 and "Traceback" not in doctor.stderr, "doctor exits with 1")
    require("install NVIDIA's driver" in said, "doctor names the missing driver")
    require("splatserve[cuda]" not in said, "doctor finds the CUDA packages")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local-base", action="store_true", help="make the base with mmdebstrap")
    parser.add_argument("--video", action="store_true", help="build with the video extra")
    options = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("Run this as root, which buildah's chroot isolation needs.")
    arguments = ["EXTRAS=video"] if options.video else []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        buildah = Buildah(scratch)
        subprocess.run(["git", "clone", "--quiet", ROOT, scratch / "source"], check=True)
        try:
            if options.local_base:
                make_base(buildah, scratch)
                arguments.append(f"BASE_IMAGE={LOCAL_BASE}")
            for target, check in (("cpu", check_serving), ("cuda", check_doctor)):
                container = build(buildah, scratch / "source", target, arguments)
                check_contents(buildah, container, video=options.video)
                check(buildah, container)
        finally:
            buildah("rm", "--all")  # unmounts them, so that the folder can go


if __name__ == "__main__":
    main()
