"""What people are told of each reason that work is held up, with its remedy."""

import shlex
from typing import Any

from fanout_apps.fanouts.catalog import DJANGO_TASKS, title_of
from fanout_platform.contracts.insight import ReasonCode
from fanout_platform.tools.limit_keys import server_of

Wording = tuple[str, str]  # a detail and its remedy

WORDING: dict[ReasonCode, Wording] = {
    "paused": ("The fan-out is paused.", "Resume it: fanout resume {fanout}"),
    "no_worker": (
        "No live worker has the capability {capability}.",
        "Start one that has it: fanout worker --capabilities FILE_OR_MODULE",
    ),
    "lease_expired": (
        "The worker stopped renewing its leases, and no sweeper has freed the runs yet.",
        "Start a worker, or free them now: fanout sweep",
    ),
    "awaiting_approval": (
        "{capability} waits for an approval.",
        "Decide it in the console, or see: fanout approvals list",
    ),
    "awaiting_signal": (
        "{capability} waits for {awaited}.",
        "Send it: fanout signal {arguments} VALUE",
    ),
    "checking_cache": ("A worker is looking for {capability} in the cache.", "Wait."),
    "awaiting_equal": (
        "{capability} waits for an equal task that is under way, to reuse its output.",
        "Wait. If that task fails or is held up, this one runs in its place.",
    ),
    "sleeping": ("{capability} sleeps, and wakes in {seconds} s.", "Wait."),
    "tenant_limit": (
        "The tenant is at its limit of {tenant_concurrency} runs at once.",
        "Wait, or raise it: fanout limits {organization} --concurrency N",
    ),
    "capability_limit": (
        "{key} is at its limit of {concurrency} runs at once.",
        "Wait, or raise concurrency in its @capability and restart the workers.",
    ),
    "rate_limited": (
        "{key} is held back by its rate, for {seconds} s more.",
        "Wait, or raise rate in its @capability and restart the workers.",
    ),
    "backoff": (
        "{capability} failed or asked to wait, and tries again in {seconds} s.",
        "Wait. For the cause, see: fanout events {fanout}",
    ),
    "delayed": (
        "{capability} is delayed until {time:%Y-%m-%d %H:%M:%S %Z}.",
        "Wait, or start it now: fanout update {owner} --delay-seconds 0",
    ),
    "workers_busy": (
        "Every worker that has {capability} is full.",
        "Wait, or add workers: fanout worker --processes N --concurrency N",
    ),
    "max_parallel": (
        "The fan-out is at its maxParallel.",
        "Wait for earlier children to end, or raise it: fanout update {owner} --max-parallel N",
    ),
    "isolated": (
        "{capability} was in two crashes, so each run waits for a process of its own.",
        "Wait: the run that crashes alone will fail. See: fanout events {fanout}",
    ),
    "earlier_attempt": (
        "An attempt of {capability} was cancelled or timed out, and its code has not stopped yet.",
        "Wait until it does, or its process exits. Give its blocking calls a timeout.",
    ),
    "stopping": (
        "The fan-out was cancelled, or reached its timeout, budget or stopAfter, and its runs are "
        "being ended.",
        "Wait a second, or end them now: fanout sweep",
    ),
    "starting": ("A worker has a free slot, and is about to start {capability}.", "Wait."),
    "awaiting_children": (
        "{capability} waits for a fan-out that it dispatched.",
        "See the other reasons, or: fanout tree {fanout}",
    ),
    "running": ("{capability} is running.", "Wait, or stop it: fanout cancel {fanout}"),
}
PAUSED_BELOW = ("Its part {part} is paused.", "Resume that: fanout resume {id}")
ON_HOLD = (
    "{key} is on hold{whom}, for {seconds} s more, because a run was told to back off.",
    "{lifting}",
)
RAISE_OPTION = "Wait, or raise {option} and restart the workers."
OUT_OF_TOKENS = (
    "{capability} is held to {token_rate}. The next run starts in about {seconds} s.",
    RAISE_OPTION,
)
LEARNING_SIZES = (
    "{capability} is held to {token_rate}, and its first runs have yet to show what one uses.",
    "Wait: each run that ends lets more start.",
)
NO_REMOTE_WORKER = (
    "No live remote worker has the capability {capability}.",
    "Start one, with a worker's key in FANOUT_API_KEY: fanout worker --url URL --capabilities FILE",
)
NO_WORKER_FOR_TASK = (
    "No live worker serves the queue of {capability}.",
    "Start one with the project's settings: python manage.py fanout worker",
)
NO_WORKER_FOR_EXECUTION = (
    "No live worker can run {capability}.",
    "Start one, with FANOUT_MODEL set if it needs a model, and --workloads DIR if it is of a "
    "workload: fanout worker",
)
LIMIT_OPTIONS = {"capability_limit": "concurrency", "rate_limited": "rate"}


def lifting(limit_key: str) -> str:
    """The remedy for a hold."""
    return f"Wait, or have an operator lift it: fanout holds lift {shlex.quote(limit_key)}"


def worded(
    code: ReasonCode, capability: str, wording: Wording | None = None, **facts: Any
) -> Wording:
    """Fill in the code's usual wording, or else the given one."""
    detail, remedy = wording or WORDING[code]
    is_task = capability.startswith(DJANGO_TASKS)
    if not wording and (option := LIMIT_OPTIONS.get(code)):
        if server := server_of(capability, facts["key"]):
            remedy, facts["option"] = (
                RAISE_OPTION,
                f"fanout.{option} of {server} in the --tools file",
            )
        elif is_task:
            remedy, facts["option"] = RAISE_OPTION, f"{option.upper()} in the setting TASKS"
    if (title := title_of(capability, facts.get("name"))) != capability:
        if code == "no_worker":
            detail, remedy = NO_WORKER_FOR_TASK if is_task else NO_WORKER_FOR_EXECUTION
        capability = f"The {title}" if detail.startswith("{capability}") else f"the {title}"
    return detail.format(capability=capability, **facts), remedy.format(**facts)
