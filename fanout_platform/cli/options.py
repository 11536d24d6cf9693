"""Turning a function into a command, with the options that all commands share."""

import inspect
import os
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from fanout_platform.cli import output
from fanout_platform.cli.connecting import set_up
from fanout_platform.errors import FanoutError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Settings = Annotated[
    str | None,
    typer.Option(metavar="MODULE", help="The settings of a Django project with Fanout."),
]
WITHOUT_SETTINGS = {"demo", "down", "workloads check"}
ID_PREFIXES = {
    "fanout_id": ("fan_", "exe_"),
    "execution_id": ("fan_", "exe_"),
    "public_id": ("fan_", "exe_"),
    "run_id": ("run_",),
    "approval_id": ("apr_",),
}
ID_KINDS = {
    "fan_": "a fan-out. For its outputs: fanout results {0}",
    "run_": "a run. For its output, and its fan-out's id: fanout result {0}",
    "exe_": "an execution. See: fanout executions get {0}, or fanout approvals list --within {0}",
    "apr_": "an approval. See: fanout approvals list",
}


def build(name: str, function: Callable[..., None], *, needs_django: bool = False) -> Any:
    def run(*, as_json: bool, settings: str | None = None, **given: Any) -> None:
        output.style.as_json = as_json
        if settings:
            os.environ["DJANGO_SETTINGS_MODULE"] = settings
        if needs_django:
            set_up()
        try:
            function(**given)
        except FanoutError as error:
            if error.code == "invalid_request":
                options = [each for each in command.params if given.get(each.name) is not None]
                error.detail = _with_flags(error.detail, options)
            if error.code == "not_found":
                error.detail = _about_another_kind(given) or error.detail
            raise

    parameters = list(inspect.signature(function).parameters.values())
    if name not in WITHOUT_SETTINGS:
        parameters.append(parameter("settings", Settings, None))
    declare(run, [*parameters, parameter("as_json", AsJson, False)])
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name.split()[-1], help=function.__doc__)(run)
    command: Any = typer.main.get_command(app)
    return command


def _with_flags(mistakes: str, options: list[Any]) -> str:
    """In a validation error, replace each field's name with the flag that set it."""
    for option in options:
        if (flag := option.opts[0]).startswith("--"):
            field = option.name.replace("_", "_?")
            mistakes = re.sub(rf"(?i)(^|; ){field}(?=[:.\[])", rf"\1{flag}", mistakes)
    return mistakes


def _about_another_kind(given: dict[str, Any]) -> str | None:
    """What to run instead, when an id is of a kind that this command does not take."""
    for name, wanted in ID_PREFIXES.items():
        value = str(given.get(name))
        if (kind := ID_KINDS.get(value[:4])) and not value.startswith(wanted):
            return f"{value[:80]} is the id of {kind.format(value[:80])}"
    return None


def parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def declare(function: Callable[..., None], parameters: Iterable[inspect.Parameter]) -> None:
    """Give a function of **kwargs the signature from which Typer makes its options."""
    signature = inspect.Signature(list(parameters))
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
