"""The keys of workload.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fanout_platform.workloads.values import MAY_BE_BLANK, Budget, Frozen, Name, ToolName, distinct

OTHER_HOSTS_SECTIONS = ("mode", "edge_trigger", "monitor", "a2a", "agui")


class CatalogServer(Frozen):
    server: Name


class CatalogTool(Frozen):
    name: ToolName
    mutating: bool = True


class ToolCatalog(Frozen):
    mcp: tuple[CatalogServer, ...] = ()
    tools: tuple[CatalogTool, ...] = ()

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        distinct(*(entry.server for entry in self.mcp))
        distinct(*(tool.name for tool in self.tools))
        return self


class FanoutSection(Frozen):
    max_concurrency: Annotated[int, Field(gt=0, lt=2**31)] = 4


class Hitl(Frozen):
    require_approval: bool = False
    on_mutation: Any = None


class Manifest(Frozen):
    name: Name
    description: str | None = None
    specialists: tuple[Name, ...] | None = None
    dispatch: Literal["fanout", "graph", "bounded", "auto"] = "auto"
    fanout: Annotated[FanoutSection, MAY_BE_BLANK] = FanoutSection()
    tool_catalog: Annotated[ToolCatalog, MAY_BE_BLANK] = ToolCatalog()
    budget: Annotated[Budget, MAY_BE_BLANK] = Budget()
    hitl: Annotated[Hitl, MAY_BE_BLANK] = Hitl()
    mode: Any = None
    edge_trigger: Any = None
    monitor: Any = None
    a2a: Any = None
    agui: Any = None

    @model_validator(mode="after")
    def _has_a_roster(self) -> Self:
        if not self.specialists:
            raise ValueError("the roster is empty; list at least one name under 'specialists'")
        distinct(*self.specialists)
        return self

    def unused_sections(self) -> list[str]:
        unused = [key for key in OTHER_HOSTS_SECTIONS if key in self.model_fields_set]
        if "on_mutation" in self.hitl.model_fields_set:
            unused.append("hitl.on_mutation")
        return unused
