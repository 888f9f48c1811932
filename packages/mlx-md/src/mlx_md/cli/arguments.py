"""Two things that Typer lacks: options shared between commands, and options that take a list."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import typer

_NUMBER = r"-?[\d.]+(?:[eE][+-]?\d+)?"
# What a further value of each looks like.
_LISTS = {
    "--params": r"[^-].*",
    "--forcefield": r"[^-].*",
    "--include": r"[^-].*",
    "--box-nm": _NUMBER,
    "--temperatures": rf"{_NUMBER}(?:,{_NUMBER})*,?",
}


def option(panel: str, metavar: str, text: str, default: str = "") -> Any:
    """`default` is in words, as the value None often stands for it."""
    text += f" Default: {default}." * bool(default)
    return typer.Option(metavar=metavar, help=text, show_default=False, rich_help_panel=panel)


def spread_lists(arguments: Sequence[str]) -> list[str]:
    """Turn `--params a b` into `--params a --params b`."""
    spread: list[str] = []
    name = ""
    for word in arguments:
        if name not in _LISTS or not re.fullmatch(_LISTS[name], word):
            name = word.partition("=")[0]
        elif spread[-1] != name:
            spread.append(name)
        spread.append(word)
    return spread


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand `command` the dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    flat = [p for name in own for p in fields.get(name, {name: own[name]}).values()]
    call.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [p.replace(kind=p.KEYWORD_ONLY) for p in flat]
    )
    call.__annotations__ = {p.name: p.annotation for p in flat}
    return call
