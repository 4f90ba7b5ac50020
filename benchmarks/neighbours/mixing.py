"""Runs recipes side by side, in processes apart from the one that measures."""

import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait

from benchmarks.neighbours.recipes import Recipe
from benchmarks.neighbours.site import Site
from splatserve.server.priority import NICENESS


def attempt(recipe: Recipe, site: Site) -> str:
    try:
        recipe(site)
    except Exception as error:
        return f"{recipe.__name__}: {type(error).__name__}: {error}"[:300]
    return ""


def run_recipes(
    site: Site, recipes: list[Recipe], at_once: int, seconds: float, running: dict
) -> tuple[int, Counter[str]]:
    """Takes the recipes in turn until the time is up and each has run. None runs twice at once."""
    end_seconds, runs, surprises = time.monotonic() + seconds, Counter(), Counter()
    # The hostile clients stand in for other machines, so they leave the cores to the server.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(at_once, spawn, os.nice, (NICENESS + 10,)) as pool:
        while True:
            waiting = [x for x in recipes if x not in running.values()]
            if time.monotonic() > end_seconds:
                waiting = [x for x in waiting if not runs[x]]
            for recipe in sorted(waiting, key=runs.__getitem__)[: at_once - len(running)]:
                running[pool.submit(attempt, recipe, site)] = recipe
                runs[recipe] += 1
            if not running:
                return runs.total(), surprises
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                surprises.update(filter(None, [done.result()]))
                del running[done]
