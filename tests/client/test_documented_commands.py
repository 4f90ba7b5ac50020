"""The shell commands in the docs, run as they stand but for the server's address."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

from tests.support.serving import PATIENCE_SECONDS, running_server

DOCS = Path(__file__).parents[2] / "docs"

pytestmark = [
    pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")
    for program in ("grpcurl", "jq", "openssl")
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run(script, folder, address="", interpreter=("bash", "-euo", "pipefail")):
    result = subprocess.run(
        [*interpreter, "-c", script.replace("localhost:50051", address)],
        cwd=folder,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_grpcurl_lists_the_services_and_renders_a_frame(server, tmp_path):
    (script,) = (block for block in blocks("api.md", "sh") if "grpcurl" in block)
    listed = set(run(script, tmp_path, server.address).split())
    assert {"splatserve.v1.RenderService", "splatserve.v1.ModelService"} < listed
    with PIL.Image.open(tmp_path / "demo.jpg") as picture:
        assert (picture.format, picture.size) == ("JPEG", (1280, 720))


def test_the_security_page_sets_up_a_server_and_calls_it(tmp_path):
    make_secrets, serve, call = blocks("security.md", "sh")
    run(make_secrets, tmp_path)
    flags = shlex.split(serve.replace("\\\n", "").removeprefix("splatserve serve"))
    with running_server(*flags, cwd=tmp_path) as server:
        assert '"demo"' in run(call, tmp_path, server.address)
        (code,) = blocks("security.md", "python")
        assert run(code, tmp_path, server.address, [sys.executable]) == "cpu\n"
    assert (tmp_path / "demo.png").exists()
