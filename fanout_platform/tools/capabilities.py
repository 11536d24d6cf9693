"""`--tools`: each tool of an MCP server as a capability. It needs no database."""

import asyncio
import json
import logging
import re
from contextlib import aclosing
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from mcp import MCPError, types

from fanout_platform.data.schemas import SURROGATE, why_invalid
from fanout_platform.errors import FanoutError, Unavailable
from fanout_platform.observability.masking import LONG_SECRET, also_mask, mask
from fanout_platform.sdk import capabilities
from fanout_platform.sdk.context import Context
from fanout_platform.sdk.outcomes import Fail, Retry
from fanout_platform.tools.keeper import Keeper, NotSent
from fanout_platform.tools.limit_keys import limit_key_of
from fanout_platform.tools.mcp_json import OWN_KEY, Listed, read_files
from fanout_platform.tools.results import result_text
from fanout_platform.tools.session import Program, Session, Target

logger = logging.getLogger(__name__)

TRIES = 3  # of a tool that is safe to repeat
SPARE_SECONDS = 10  # a call's own timeout comes first, since it knows whether the call was sent
PLAIN_HEADERS = ("accept", "content-type", "user-agent")
RESERVED = "agent"  # the built-in capabilities' names start with it


def declare_tools(paths: list[Path]) -> None:
    """Ask each server for its tools, and declare them.

    A supervisor does this once and its workers inherit them, so a server that is down later does
    not keep a new worker process from starting.
    """
    servers, names = read_files(paths), set()
    also_mask(each for server in servers for each in _possible_secrets(server.target))
    for server, tools in zip(servers, asyncio.run(_list_all(servers)), strict=True):
        keeper = Keeper(server.target, server.options.timeout)
        for tool in _chosen(server, tools):
            name = f"{_spelled(server.target.name)}.{_spelled(tool.name)}"
            if name in names or name.startswith(f"{RESERVED}."):
                raise _refusal(server, f"the name {name} is taken. Rename the server")
            if not capabilities.NAME.fullmatch(name):
                raise _refusal(server, f"{name!r} cannot name a capability. Rename the server")
            names.add(name)
            _declare(name, server, tool, keeper)


async def _list_all(servers: list[Listed]) -> list[list[types.Tool]]:
    async def list_one(target: Target) -> list[types.Tool] | Unavailable:
        async with aclosing(Session(target)) as session:
            try:
                return await session.tools()
            except Unavailable as error:
                return error

    listed = []
    for tools in await asyncio.gather(*(list_one(each.target) for each in servers)):
        if isinstance(tools, Unavailable):
            raise FanoutError(tools.code, mask(tools.detail))
        listed.append(tools)
    return listed


def _chosen(server: Listed, tools: list[types.Tool]) -> list[types.Tool]:
    options, offered = server.options, [each.name for each in tools]
    for option in ("tools", "read_only", "requires_approval"):
        for name in getattr(options, option) or ():
            if name not in offered:
                has = ", ".join(offered)
                raise _refusal(server, f"{OWN_KEY}.{option} names {name!r}, but it has only {has}")
    return [each for each in tools if options.tools is None or each.name in options.tools]


def _declare(name: str, server: Listed, tool: types.Tool, keeper: Keeper) -> None:
    options, hints = server.options, tool.annotations or types.ToolAnnotations()
    # A server's own word is enough to repeat a call, but not to put the tool in a model's hands.
    read_only = tool.name in options.read_only
    is_repeatable = bool(read_only or hints.read_only_hint or hints.idempotent_hint)

    async def call_tool(arguments: dict[str, Any], ctx: Context) -> Any:
        # An earlier attempt may have been lost with a program that another call brought down.
        alone = is_repeatable and ctx.attempt > 1 and isinstance(server.target, Program)
        return await _call(keeper, tool.name, arguments, is_repeatable=is_repeatable, alone=alone)

    call_tool.__doc__ = tool.description or tool.title or ""
    capabilities.capability(
        name,
        timeout=keeper.longest_wait + options.timeout + SPARE_SECONDS,
        max_attempts=TRIES if is_repeatable else 1,
        retries=TRIES - 1 if is_repeatable else 0,
        concurrency=options.concurrency,
        rate=options.rate,
        limit_key=limit_key_of(_spelled(server.target.name)),
        read_only=read_only,
        requires_approval=tool.name in options.requires_approval,
    )(call_tool)
    if cause := why_invalid(tool.input_schema):
        logger.warning("%s has an invalid schema, so it takes any object: %s", name, cause)
    else:
        capabilities.declared[-1].input_schema = tool.input_schema


async def _call(
    keeper: Keeper, tool: str, arguments: dict[str, Any], *, is_repeatable: bool, alone: bool
) -> dict[str, Any]:
    if SURROGATE.search(json.dumps(arguments, ensure_ascii=False)):  # it would end the connection
        raise Fail("invalid_input: The input has a lone surrogate, which MCP cannot carry.")
    try:
        result = await keeper.call(tool, arguments, alone=alone)
    except NotSent as unsent:
        logger.warning("A call waits. %s", unsent)
        raise Retry(after=unsent.after, hold=unsent.is_down) from None
    except MCPError as refusal:
        raise Fail(refusal.message) from None
    except Unavailable as error:
        if is_repeatable:
            raise
        advice = "The call may have had its effect, so it is not repeated."
        raise Fail(f"{error.code}: {advice} {error.detail}") from None
    if result.is_error:
        raise Fail(result_text(result) or "The tool failed.")
    return _output(result)


def _output(result: types.CallToolResult) -> dict[str, Any]:
    """`text` is the run's summary too."""
    output: dict[str, Any] = {"text": result_text(result)}
    if result.structured_content is not None:
        output["data"] = result.structured_content
    if others := [part for part in result.content if not isinstance(part, types.TextContent)]:
        output["attachments"] = [
            part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in others
        ]
    return output


def _possible_secrets(target: Target) -> list[tuple[str, str]]:
    """What stands in the file, as variables whose names tell masking how to judge them.

    Any tenant reads a failed call's error, and that may quote an address or a header.
    """
    if isinstance(target, Program):
        words = [word for each in target.args for word in each.split("=", 1)]
        options = [(name.replace("-", "_"), v) for name, v in pairwise(words) if name[:1] == "-"]
        return [*target.env.items(), *options]
    url = urlsplit(target.url)
    values = [value for _, value in parse_qsl(url.query)]
    values += [part for part in url.path.split("/") if len(part) >= LONG_SECRET]
    values += [value for name, value in target.headers.items() if name.lower() not in PLAIN_HEADERS]
    return [("KEY", each) for each in values]


def _spelled(name: str) -> str:
    """Hosts allow any name, such as "@acme/Web Search"."""
    return re.sub(r"[^\w.:/-]+", "_", name.lstrip("@"), flags=re.ASCII)


def _refusal(server: Listed, cause: str) -> FanoutError:
    return FanoutError("invalid_tools", f"The MCP server {server.target.name!r}: {cause}.")
