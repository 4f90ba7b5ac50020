"""Keeps a generator that ended the process from ending it again after the restart."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from splatserve.generators.prepare.cache import stamp
from splatserve.scene.errors import ModelError, quoted

_FOLDER = "held-back"

_log = logging.getLogger(__name__)


class HoldBack:
    """A marker is named after the model's content. While there is none, nothing is hashed."""

    def __init__(self, cache_folder: Path) -> None:
        self._folder = cache_folder / _FOLDER

    def check(self, model: Path) -> None:
        if (marker := self._find(model)) is not None:
            raise ModelError(
                "it is held back, because one of its runs could not be stopped and ended the "
                f"process; mend the file, reload the model, or delete {_FOLDER}/{marker.name} "
                "in the cache folder"
            )

    def release(self, model: Path) -> None:
        if (marker := self._find(model)) is not None:
            marker.unlink(missing_ok=True)

    def marking(self, model: Path) -> Callable[[], None]:
        """A call that holds back the model as it is now."""
        loaded = stamp(model)

        def mark() -> None:
            shown = quoted(model.name)
            try:
                if stamp(model) != loaded:
                    _log.critical("The run is of %s, which has been replaced since", shown)
                    return
                self._folder.mkdir(parents=True, exist_ok=True)
                marker = self._marker(model)
                marker.write_text(f"{shown}\n", encoding="utf-8")
                _log.critical("The run is of %s, which %s now holds back", shown, marker)
            except OSError as error:
                _log.critical("The run is of %s, which cannot be held back: %s", shown, error)

        return mark

    def _find(self, model: Path) -> Path | None:
        with contextlib.suppress(OSError):  # no cache folder, or a model that loading will report
            if any(self._folder.iterdir()) and (marker := self._marker(model)).exists():
                return marker
        return None

    def _marker(self, model: Path) -> Path:
        with model.open("rb") as file:
            return self._folder / hashlib.file_digest(file, "sha256").hexdigest()
