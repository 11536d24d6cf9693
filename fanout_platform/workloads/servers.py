"""The MCP servers of mcp.json. Secrets are named here, and read only when a server is used."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field

from fanout_platform.errors import FanoutError
from fanout_platform.workloads.manifest import Frozen, Name, matching
from fanout_platform.workloads.source import Source, parse_json

VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
REFERENCE = re.compile(rf"\$\{{({VARIABLE})\}}")
Variable = Annotated[str, matching(VARIABLE, "must be the name of an environment variable")]
Command = Annotated[str, Field(min_length=1)]


def check_url(url: str) -> str:
    parts = urlsplit(url)
    addressed = parts.hostname and parts.port != 0 and not re.search(r"\s", url)
    if parts.scheme not in ("http", "https") or not addressed:
        raise ValueError("must be an http:// or https:// address")
    if parts.username is not None:
        raise ValueError("must not hold credentials; use auth.bearer_env")
    return url


class HttpServer(Frozen):
    name: str
    transport: Literal["http"] = "http"
    url: str
    bearer_env: str | None = None
    unsupported_auth: tuple[str, ...] = ()

    @property
    def variables(self) -> list[str]:
        return [self.bearer_env] if self.bearer_env else []


class StdioServer(Frozen):
    name: str
    transport: Literal["stdio"] = "stdio"
    command: str
    args: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()

    @property
    def variables(self) -> list[str]:
        return REFERENCE.findall(" ".join([self.command, *self.args, *dict(self.env).values()]))

    def expanded(self, environ: Mapping[str, str]) -> Self:
        """A copy to launch, never to store, with each `${NAME}` replaced from `environ`."""

        def look_up(reference: re.Match[str]) -> str:
            if reference[1] not in environ:
                cause = f"mcp.json: server {self.name!r} needs {reference[1]}, which is not set"
                raise FanoutError("invalid_workload", cause)
            return environ[reference[1]]

        def expand(text: str) -> str:
            return REFERENCE.sub(look_up, text)

        return self.model_copy(
            update={
                "command": expand(self.command),
                "args": tuple(map(expand, self.args)),
                "env": tuple((name, expand(value)) for name, value in self.env),
            }
        )


Server = Annotated[HttpServer | StdioServer, Field(discriminator="transport")]


class _Auth(Frozen):
    model_config = ConfigDict(extra="allow")

    bearer_env: Variable | None = None


class _HttpEntry(Frozen):
    transport: str
    url: Annotated[str, AfterValidator(check_url)]
    auth: _Auth | None = None


class _StdioEntry(Frozen):
    transport: str
    command: Command
    args: tuple[str, ...] = ()
    env: dict[Variable, str] = {}


class _McpFile(Frozen):
    version: Literal[1]
    servers: dict[Name, dict[str, Any]]


def read_servers(source: Source) -> dict[str, Server]:
    return servers_in(source, parse_json(source))


def servers_in(source: Source, document: Any) -> dict[str, Server]:
    entries = source.validate(_McpFile, document).servers
    return {name: _server(source, name, entry) for name, entry in entries.items()}


def _server(source: Source, name: str, entry: dict[str, Any]) -> Server:
    key = f"servers.{name}"
    if entry.get("transport") == "stdio":
        stdio = source.validate(_StdioEntry, entry, under=key)
        env = tuple(sorted(stdio.env.items()))
        return StdioServer(name=name, command=stdio.command, args=stdio.args, env=env)
    if entry.get("transport") == "http":
        http = source.validate(_HttpEntry, entry, under=key)
        auth = http.auth or _Auth()
        others = tuple(sorted(auth.model_extra or ()))
        return HttpServer(
            name=name, url=http.url, bearer_env=auth.bearer_env, unsupported_auth=others
        )
    raise source.refusal(f"{key}.transport: must be 'http' or 'stdio'")
