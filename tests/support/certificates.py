"""Certificate authorities made on the spot, with the `openssl` program."""

import shutil
import subprocess

import pytest

_NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


class Authority:
    def __init__(self, folder, name):
        if not shutil.which("openssl"):
            pytest.skip("openssl is not installed")
        self._folder = folder
        self.cert, self._key = self._make(name)

    def issue(self, name, hosts="IP:127.0.0.1"):
        """The paths of a new certificate and of its key."""
        return self._make(
            name,
            *("-CA", self.cert, "-CAkey", self._key),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={hosts}"),
        )

    def _make(self, name, *arguments):
        cert, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        command = ["openssl", "req", "-x509", *_NEW_KEY, "-subj", f"/CN={name}", *arguments]
        subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
        return cert, key
