"""A specialist, with its defaults filled in and its schema loaded."""

import json
from typing import Any

from fanout_platform.workloads.values import Budget, Capability, Frozen, Mode, Tier


class Grant(Frozen):
    """`tools` is None when the grant is the whole server."""

    server: str
    tools: tuple[str, ...] | None


class Specialist(Frozen):
    name: str
    description: str
    prompt: str
    mode: Mode
    model: str | None
    tier: Tier | None
    capability: Capability
    budget: Budget
    # Text, because a dict could be changed and jsonb would reorder its properties.
    output_schema_json: str | None
    builtin: tuple[str, ...]
    capabilities: tuple[str, ...]
    mcp: tuple[Grant, ...]

    @property
    def output_schema(self) -> dict[str, Any] | None:
        return json.loads(self.output_schema_json) if self.output_schema_json else None

    @property
    def is_change_executor(self) -> bool:
        return self.capability == "change_executor"

    def is_granted(self, server: str, tool: str) -> bool:
        """What its file says. Ask `Workload.may_use` before handing the tool over."""
        return any(
            grant.server == server and (grant.tools is None or tool in grant.tools)
            for grant in self.mcp
        )
