"""One local folder of models. It is looked at on every call, since others may add models."""

import contextlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from splatserve.repository import catalog
from splatserve.repository.catalog import Entry
from splatserve.repository.folders import staging
from splatserve.repository.folders.listing import Children, Listing
from splatserve.repository.source import FEW_NAMES, Similar, hidden_by
from splatserve.scene.errors import UnavailableError
from splatserve.scene.foreground import giving_way

_MOST_NAMESAKES = 32  # These are the entries that start with a name and a dot.
_NEIGHBOURS = 6  # In a large folder, this many entries on each side of a name are similar to it.


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._listing = Listing(path)

    def entries(self, name: str) -> list[Entry]:
        """Returns the newest version of a model. Several entries mean a clash."""
        return catalog.without_superseded(
            entry
            for place in self._places(name)
            for entry in catalog.entries_at(place)
            if entry.name == name
        )

    def few_names(self) -> list[str]:
        """Returns all the names of a small folder, and none of a large one."""
        with self._readable():
            children, _ = self._listing.quickly()
            return self._names_of(children.names) if children and children.are_few else []
        return []

    def names(self, prefix: str, after: str, limit: int) -> list[str]:
        found: set[str] = set()
        with self._readable():
            children = self._listing.recent() if after else self._listing.current()
            for child in giving_way(children.starting(prefix, after)):
                names = self._names_of([child])
                found.update(x for x in names if x > after and x.startswith(prefix))
                if len(found) >= limit:
                    earlier = (x for x in hidden_by(child) if x > after and x.startswith(prefix))
                    found.update(filter(self.entries, earlier))
                    break
        return sorted(found)[:limit]

    def similar(self, name: str, prefix: str) -> Similar:
        with self._readable():
            if (children := self._listing.quickly()[0]) is None:
                return Similar([], False)
            near = list(itertools.islice(children.starting(prefix), FEW_NAMES + 1))
            if not (is_complete := len(near) <= FEW_NAMES):
                near = children.around(name if name.startswith(prefix) else prefix, _NEIGHBOURS)
            return Similar([x for x in self._names_of(near) if x.startswith(prefix)], is_complete)
        return Similar([], True)

    def stored(self, name: str) -> list[Entry]:
        """Returns every version of a model that has not expired."""
        found = []
        for place in self._places(name):
            for entries in catalog.stored_versions(place):
                if not catalog.has_expired(place / str(entries[0].version)):
                    found += entries
            found += catalog.plain_entries(place)
        return [entry for entry in found if entry.name == name]

    def remove(self, name: str, numbers: Collection[int]) -> None:
        stored = self.stored(name)
        for entry in sorted(stored, key=lambda each: each.version):
            if entry.version not in numbers:
                continue
            if entry.version:
                staging.discard_version(entry.place, entry.version)
                continue
            if entry.path.is_dir() and not entry.path.is_symlink():
                # The folder of an unbundled SOG may hold later versions too.
                for child in entry.path.iterdir():
                    if not any(child == other.path.parent for other in stored):
                        staging.discard(self.path, child)
            else:
                staging.discard(self.path, entry.path)
            for companion in catalog.companions(entry.path.name, name):
                (self.path / companion).unlink(missing_ok=True)
        staging.discard_if_vacant(self.path / name)

    def _places(self, name: str) -> list[Path]:
        """Returns the children that could be the model or hold its versions."""
        if not catalog.could_be_name(name):
            return []
        with self._readable():
            children, is_current = self._listing.quickly()
            found = _namesakes(children, name)
            if not is_current or len(found) >= _MOST_NAMESAKES:
                found.update(catalog.usual_entries(name))
            places = self._existing(found)
            if not places and children is None:
                places = self._existing(_namesakes(self._listing.recent(), name))
            return places
        return []

    def _existing(self, children: Iterable[str]) -> list[Path]:
        """Path.exists would raise for a name that is too long, or a link that may not be read."""
        exists = os.path.exists
        return [self.path / x for x in sorted(children) if exists(f"{self.path}/{x}")]

    def _names_of(self, children: Iterable[str]) -> list[str]:
        places = self._existing(filter(catalog.could_be_name, children))
        return sorted({entry.name for place in places for entry in catalog.entries_at(place)})

    @contextlib.contextmanager
    def _readable(self) -> Iterator[None]:
        """A folder that is gone has no models. One that fails must not seem to have lost them."""
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            raise UnavailableError(
                f"a folder of models cannot be read: {error.strerror}"
            ) from error


def _namesakes(children: Children | None, name: str) -> set[str]:
    if children is None:
        return set()
    found = set(itertools.islice(children.starting(f"{name}."), _MOST_NAMESAKES))
    return found | {name} if name in children else found
