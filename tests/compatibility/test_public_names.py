from pathlib import Path

from tests.compatibility.public_names import public_names

PROMISED = set((Path(__file__).parents[2] / "docs/public-names.txt").read_text().splitlines())


def test_no_promised_name_is_gone():
    assert not PROMISED - set(public_names())


def test_every_public_name_is_listed():
    assert not set(public_names()) - PROMISED, "make it private, or run `make promise`"
