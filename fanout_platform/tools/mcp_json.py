"""Reading the files of `--tools`, in the workloads' format or as MCP hosts write them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from fanout_platform.contracts.workers import Rate
from fanout_platform.errors import FanoutError
from fanout_platform.tools.session import Address, Program, Target, target_of
from fanout_platform.workloads.manifest import Frozen
from fanout_platform.workloads.servers import VARIABLE, HttpServer, check_url, servers_in
from fanout_platform.workloads.source import Source, parse_json

OWN_KEY = "fanout"
# Hosts write ${NAME}, ${env:NAME} or ${NAME:-default}. Only an editor can fill in ${input:NAME}.
REFERENCE = re.compile(rf"\$\{{(?:(?:env:)?({VARIABLE})(?::-([^}}]*))?|input:[^}}]*)\}}")
HEADER_NAME, HEADER_VALUE = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII), re.compile(r"[ -~]*")


class Options(Frozen):
    """What the operator says about a server's tools."""

    tools: tuple[str, ...] | None = None
    read_only: tuple[str, ...] = ()
    requires_approval: tuple[str, ...] = ()
    timeout: float = Field(300, gt=0, le=10**6)
    concurrency: int = Field(16, ge=1, le=10**6)
    rate: Rate | None = None


class Listed(NamedTuple):
    target: Target
    options: Options


class _HostEntry(BaseModel):
    """Each host adds keys of its own, which are passed over."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["stdio", "sse", "http", "streamable-http", "streamableHttp"] | None = Field(
        None, validation_alias=AliasChoices("type", "transport")
    )
    command: str | None = None
    args: tuple[str, ...] | None = None
    env: dict[str, str | bool] | None = None
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] | None = None
    disabled: bool = False


def read_files(paths: Iterable[Path]) -> list[Listed]:
    by_name: dict[str, Listed] = {}
    for path in dict.fromkeys(paths):
        try:
            for each in _read(path):
                if by_name.setdefault(each.target.name, each) is not each:
                    raise FanoutError("invalid_tools", f"{each.target.name!r} is listed twice.")
        except FanoutError as error:
            raise FanoutError("invalid_tools", f"--tools {path}: {_cause(error, path)}") from None
    return list(by_name.values())


def _cause(error: FanoutError, path: Path) -> str:
    """The workloads' reader names the file too."""
    return error.detail.removeprefix(f"{path.resolve().name}: ").removeprefix("mcp.json: ")


def _read(path: Path) -> list[Listed]:
    real = path.resolve()
    source = Source(real.parent, real.name)
    document = parse_json(source)
    key = "mcpServers" if isinstance(document, dict) and "mcpServers" in document else "servers"
    entries = document.get(key) if isinstance(document, dict) else None
    if not (entries and isinstance(entries, dict)):
        raise source.refusal('it names no server, as in {"mcpServers": {"NAME": {"command": …}}}')
    options = {
        name: source.validate(Options, entry.pop(OWN_KEY), f"{key}.{name}.{OWN_KEY}")
        for name, entry in entries.items()
        if isinstance(entry, dict) and OWN_KEY in entry
    }
    if key == "servers" and "version" in document:
        targets = _of_a_workload(source, document)
    else:
        found = (_of_a_host(source, key, name, entry) for name, entry in entries.items())
        targets = list(filter(None, found))
    return [Listed(each, options.get(each.name) or Options()) for each in targets]


def _of_a_workload(source: Source, document: Any) -> list[Target]:
    servers = servers_in(source, document).values()
    for each in servers:
        if isinstance(each, HttpServer) and each.unsupported_auth:
            raise source.refusal(f"servers.{each.name}.auth: only bearer_env is supported")
    return [target_of(each, source.folder) for each in servers]


def _of_a_host(source: Source, section: str, name: str, given: Any) -> Target | None:
    key = f"{section}.{name}"
    entry = source.validate(_HostEntry, given, key)
    if entry.disabled:
        return None

    def look_up(reference: re.Match[str]) -> str:
        variable, default = reference.groups()
        value = os.environ.get(variable) if variable else None
        if not value and default is not None:
            return default
        if value is None:
            raise source.refusal(f"{key}: {reference[0]} is not a variable that is set")
        return value

    def expand(text: str | bool) -> str:
        return REFERENCE.sub(look_up, text) if isinstance(text, str) else str(text).lower()

    if bool(entry.command) == bool(entry.url):
        raise source.refusal(f"{key}: give either command or url")
    if entry.command:
        env = {variable: expand(value) for variable, value in (entry.env or {}).items()}
        folder = source.folder / os.path.expanduser(expand(entry.cwd or ""))  # noqa: PTH111
        return Program(name, expand(entry.command), [*map(expand, entry.args or ())], env, folder)
    try:
        url = check_url(expand(entry.url or ""))
    except ValueError as error:
        raise source.refusal(f"{key}.url: {error}".replace("auth.bearer_env", "headers")) from None
    headers = {header: expand(value).strip() for header, value in (entry.headers or {}).items()}
    for header, value in headers.items():  # the HTTP client's own refusal would quote the value
        if not (HEADER_NAME.fullmatch(header) and HEADER_VALUE.fullmatch(value)):
            raise source.refusal(f"{key}.headers.{header}: must be one line of ASCII")
    return Address(name, url, headers, is_sse=entry.type == "sse")
