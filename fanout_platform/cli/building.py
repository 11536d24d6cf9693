"""From a function to a command, with the options that all commands share."""

import inspect
import os
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from fanout_platform.cli import output
from fanout_platform.cli.commands import WITHOUT_SETTINGS

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Settings = Annotated[
    str | None,
    typer.Option(metavar="MODULE", help="Django settings that extend fanout_platform.settings."),
]


def build(name: str, function: Callable[..., None]) -> Any:
    def run(*, as_json: bool, settings: str | None = None, **given: Any) -> None:
        output.style.as_json = as_json
        if settings:
            os.environ["DJANGO_SETTINGS_MODULE"] = settings
        function(**given)

    parameters = list(inspect.signature(function).parameters.values())
    if name not in WITHOUT_SETTINGS:
        parameters.append(parameter("settings", Settings, None))
    declare(run, [*parameters, parameter("as_json", AsJson, False)])
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name.split()[-1], help=function.__doc__)(run)
    return typer.main.get_command(app)


def parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def declare(function: Callable[..., None], parameters: Iterable[inspect.Parameter]) -> None:
    """Give a function of **kwargs the signature from which Typer makes its options."""
    signature = inspect.Signature(list(parameters))
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
