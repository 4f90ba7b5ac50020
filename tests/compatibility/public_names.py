"""Lists the public names. `make promise` writes them to docs/public-names.txt."""

import dataclasses
import enum
import inspect

import typer

import splatserve
from splatserve.cli.app import app
from splatserve.client.models import AsyncModels, Models
from splatserve.scene import info
from splatserve.scene.settings import ModelSettings

# Not exported, since programs never name them, but reached through what is.
_REACHABLE = (Models, AsyncModels, *filter(dataclasses.is_dataclass, vars(info).values()))
_MADE_ONLY_BY_THE_LIBRARY = (Models, AsyncModels, splatserve.LiveStream, splatserve.AsyncLiveStream)


def public_names():
    exported = [getattr(splatserve, name) for name in splatserve.__all__ if name != "__version__"]
    python = (name for each in (*exported, *_REACHABLE) for name in _python_names(each))
    return [
        *sorted({f"python {name}" for name in python}),
        *sorted(f"cli {name}" for name in _commands(typer.main.get_command(app), "splatserve")),
        *sorted(f"setting {field.name}" for field in dataclasses.fields(ModelSettings)),
    ]


def _python_names(thing):
    name = thing.__name__
    yield name
    if not inspect.isclass(thing):
        yield from _parameters(name, thing)
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{member.name}" for member in thing)
    elif not issubclass(thing, Exception):
        if dataclasses.is_dataclass(thing):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        elif thing not in _MADE_ONLY_BY_THE_LIBRARY:
            yield from _parameters(name, thing)
        for attribute, value in inspect.getmembers(thing):
            if not attribute.startswith("_"):
                yield f"{name}.{attribute}"
                if inspect.isfunction(value):
                    yield from _parameters(f"{name}.{attribute}", value)


def _parameters(name, function):
    return (f"{name}({each})" for each in inspect.signature(function).parameters if each != "self")


def _commands(command, name):
    yield name
    for parameter in command.params:
        yield from (f"{name} {flag}" for flag in parameter.opts if flag.startswith("-"))
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{name} {word}")


if __name__ == "__main__":
    print(*public_names(), sep="\n")
