"""What Typer lacks: shared options, options that take a list, and a check for repeated ones."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import typer
from typer.core import TyperCommand

COMMAND_LINE: ContextVar[Sequence[str]] = ContextVar("command line", default=())

_NUMBER = r"-?[\d.]+(?:[eE][+-]?\d+)?"
# What a further value of each looks like.
_LISTS = {
    "--params": r"[^-].*",
    "--forcefield": r"[^-].*",
    "--include": r"[^-].*",
    "--box-nm": _NUMBER,
    **dict.fromkeys(("--boresch", "--boresch-centers"), _NUMBER),
    **{f"--lambda-{part}": _NUMBER for part in ("coulomb", "lennard-jones", "restraints")},
    "--temperature-schedule": r"-?[\d.][\d.eE+:,-]*|\d[\w.]*:\d[\w.]*",  # also a mistaken 1ns:400K
    "--temperatures": rf"{_NUMBER}(?:,{_NUMBER})*,?",
}


class Command(TyperCommand):
    """Refuses an option that is given twice, of which Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread = spread_lists(args)
        given = self.make_parser(ctx).parse_args(args=list(spread))[2]
        names = [p.opts[0] for p in given if not p.multiple and p.name != "help"]
        # The numbers of a box make one value, unlike the items of the other lists.
        names += [name for word in args if (name := word.partition("=")[0]) == "--box-nm"]
        for name in names:
            if names.count(name) > 1:
                ctx.fail(f"{name} is given twice; give it once.")
        return super().parse_args(ctx, spread)


def option(panel: str, metavar: str, text: str, default: str = "") -> Any:
    """`default` is in words, as the value None often stands for it."""
    if default:
        text += f" Default: {default}."
    return typer.Option(metavar=metavar, help=text, show_default=False, rich_help_panel=panel)


def flag(panel: str, name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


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
