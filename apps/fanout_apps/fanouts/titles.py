"""What people are told in place of the name of an execution's private capability."""

from fanout_apps.fanouts.catalog import INTERNAL

TITLES = {
    "stages": "execution",
    "goal": "goal",
    "plan": "planner",
    "workload": "workload {}",
    "specialist": "specialist of {}",
    "changes": "change executor of {}",
}


def title_of(capability: str) -> str:
    """Any other capability goes by its name."""
    if not capability.startswith(INTERNAL):
        return capability
    kind, _, workload = capability.removeprefix(INTERNAL).partition("/")
    return TITLES.get(kind, kind).format(workload)
