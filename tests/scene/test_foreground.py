"""Which threads give way to a server's event loop, and for how long."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from splatserve.scene import foreground
from splatserve.scene.foreground import give_way, giving_way, in_front


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setattr(foreground, "_WORK_SECONDS", 0)
    seconds = []
    clock = SimpleNamespace(thread_time=time.thread_time, sleep=seconds.append)
    monkeypatch.setattr(foreground, "time", clock)
    return seconds


def elsewhere(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.mark.parametrize(
    ("answers", "count"), [([False], 0), ([True, False], 1), ([True] * 100, 3)]
)
def test_another_thread_waits_while_the_front_is_busy_but_not_for_ever(waits, answers, count):
    with in_front(iter(answers).__next__):
        elsewhere(give_way)
    assert len(waits) == count


def test_the_front_itself_never_waits_and_nobody_does_once_it_has_gone(waits):
    with in_front(lambda: True):
        give_way()
    elsewhere(give_way)
    assert not waits


def test_only_long_lists_wait(waits):
    with in_front(lambda: True):
        assert elsewhere(lambda: [*giving_way(range(16))]) == [*range(16)]
        assert not waits
        assert elsewhere(lambda: [*giving_way(range(64))]) == [*range(64)]
    assert len(waits) == 6


def test_a_thread_works_for_a_while_between_its_waits(waits, monkeypatch):
    monkeypatch.setattr(foreground, "_WORK_SECONDS", 3600)
    with in_front(lambda: True):
        elsewhere(lambda: [give_way() for _ in range(10)])
    assert len(waits) == 3
