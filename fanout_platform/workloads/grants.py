"""Keeping mutating tools away from everything that runs before the approval."""

from fanout_platform.workloads.source import specialist_source
from fanout_platform.workloads.specialist import Specialist
from fanout_platform.workloads.workload import OPERATOR_INPUT, Workload

BEFORE_THE_GATE = "analysts run before the only approval"
CATALOG = "tool_catalog.tools in workload.yaml"


def check_analyst(workload: Workload, analyst: Specialist) -> None:
    source = specialist_source(workload.folder, analyst.name)
    named = [tool for grant in analyst.mcp for tool in grant.tools or ()]
    if OPERATOR_INPUT in (*analyst.builtin, *analyst.capabilities, *named):
        raise source.refusal(f"an analyst cannot be granted {OPERATOR_INPUT}: {BEFORE_THE_GATE}")
    for grant in analyst.mcp:
        if grant.tools is None:
            raise source.refusal(
                f"its grant of server {grant.server!r} is unenumerated, and {BEFORE_THE_GATE}; "
                "list the tools under tools.mcp, or write 'mcp: []' for none"
            )
    if mutating := withheld(workload, analyst):
        raise source.refusal(
            f"{mutating[0]} is mutating, and {BEFORE_THE_GATE}; remove it or, "
            f"if it only reads, mark it 'mutating: false' under {CATALOG}"
        )


def withheld(workload: Workload, specialist: Specialist) -> list[str]:
    """The tools that its file names and that it will never be handed."""
    mcp = [
        f"tool {tool!r} of server {grant.server!r}"
        for grant in specialist.mcp
        for tool in grant.tools or ()
        if not workload.may_use(specialist, grant.server, tool)
    ]
    builtin = [
        f"built-in tool {tool!r}"
        for tool in specialist.builtin
        if not workload.may_use_builtin(specialist, tool)
    ]
    # Whether a capability is read_only is known only once a worker has published it.
    capabilities = [
        f"capability {name!r}"
        for name in specialist.capabilities
        if not workload.may_use_capability(specialist, name, read_only=True)
    ]
    return mcp + builtin + capabilities
