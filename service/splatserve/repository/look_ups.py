"""Finds out whether names exist, on threads that no load holds up."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future

from splatserve.repository.loading.reader import Reader
from splatserve.repository.loads import Claim
from splatserve.repository.source import Version
from splatserve.scene.errors import SplatserveError, or_error
from splatserve.scene.request import ModelLike
from splatserve.workers import Worker

Versions = dict[ModelLike, Version]

_THREADS = 4  # These mostly wait for a bucket's answers.
_MOST_HINTS = 3  # A batch's further wrong names get no suggestion, which costs milliseconds.


class LookUps:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._threads = Worker("find", _THREADS, fair=True, gives_way=True)

    def start(self, claims: list[Claim], begin: Callable[[Claim, Versions], None]) -> None:
        """Refuses each claim that has an unknown name, and passes the others to `begin`."""
        waiting, outcome = deque(claims), Future[None]()

        def on_end(ended: Future[None]) -> None:
            while waiting and isinstance(error := ended.exception(), SplatserveError):
                waiting.popleft().refuse(error)

        outcome.add_done_callback(on_end)
        self._threads.submit_steps(self._steps(waiting, begin), outcome, claims[0].caller)

    def close(self) -> None:
        self._threads.close()

    def _steps(
        self, waiting: deque[Claim], begin: Callable[[Claim, Versions], None]
    ) -> Generator[None, None, None]:
        """Each name goes to the back of the line, so that a call with many delays no other."""
        versions: Versions = {}  # The claims of one batch share their look-ups.
        errors: dict[str, SplatserveError] = {}
        while waiting:
            claim = waiting[0]
            for name in claim.fields:
                if not isinstance(name, str) or name in claim.models or name in versions:
                    continue
                if name not in errors and (versions or errors):
                    yield
                if claim.done():
                    break
                if name not in errors:
                    prefix, hints = claim.caller.model_prefix, len(errors) < _MOST_HINTS
                    found = or_error(self._reader.require, name, prefix, hints)
                    if isinstance(found, Version):
                        versions[name] = found
                        continue
                    errors[name] = found
                claim.refuse(errors[name], name)
                break
            if not claim.done():
                begin(claim, versions)
            waiting.popleft()
