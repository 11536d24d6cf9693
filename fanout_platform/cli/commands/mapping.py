"""`fanout map` and its options."""

import codecs
import gc
import shlex
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from fanout_platform.cli.connecting import Tenant, connect, retry_for_longer
from fanout_platform.cli.waiting import exit_by
from fanout_platform.contracts.fanouts import WorkOptions
from fanout_platform.data.durations import as_age
from fanout_platform.errors import FanoutError

if TYPE_CHECKING:
    from fanout_platform.cli.files.prompts import Prompt

KEEP_ANSWERS = "30d"


def _one_character(text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise BadParameter("give one character, or tab")
    return text


def _encoding(name: str | None) -> str | None:
    if name is None:
        return None
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise BadParameter("give the name of an encoding, such as cp1252") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def map_file(
    capability: Annotated[str, Argument(help="Leave it out with --prompt.")],
    file: Annotated[
        str | None, Argument(help="CSV, xlsx, JSON or JSON Lines; - for standard input.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write every result to a .csv, .xlsx, .jsonl or .json."),
    ] = None,
    first: Annotated[
        int | None,
        Option(min=1, help="Try this many records, and say what the whole file would take."),
    ] = None,
    prompt: Annotated[
        str | None, Option(help="Ask a model this of each record. {title} is its column title.")
    ] = None,
    prompt_file: Annotated[
        str | None, Option(metavar="FILE", help="The same, with the prompt in a file.")
    ] = None,
    schema: Annotated[
        str | None, Option(help="Prompts: the answer's JSON Schema, whose fields become columns.")
    ] = None,
    tier: Annotated[
        Literal["small", "mid", "frontier"] | None, Option(help="Prompts: which model.")
    ] = None,
    cache: Annotated[
        str | None,
        Option(help=f"Prompts: how long to reuse answers ({KEEP_ANSWERS})."),
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Ignore the cache.")] = False,
    name: Annotated[str | None, Option(help="The name that `fanout list` shows.")] = None,
    max_parallel: Annotated[int | None, Option(help="Most records at once.")] = None,
    timeout_seconds: Annotated[
        float | None, Option(help="Cancel what is unfinished this long after the start.")
    ] = None,
    max_cost_usd: Annotated[
        float | None, Option(help="Start nothing new once this much is spent.")
    ] = None,
    priority: Annotated[int, Option(help="From -100 to 100. Higher goes first.")] = 0,
    stop_after_failures: Annotated[
        int | None, Option(min=1, help="Cancel the rest once this many have failed.")
    ] = None,
    idempotency_key: Annotated[
        str | None, Option(help="Repeating it, with the same file, follows the same work again.")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Cancel an interrupted job of this file, and start anew.")
    ] = False,
    form: Annotated[
        Literal["csv", "xlsx", "json", "jsonl", "lines"] | None,
        Option("--format", help="By default, as it looks. `lines` makes each line a text."),
    ] = None,
    encoding: Annotated[
        str | None, Option(callback=_encoding, help="For text that is not Unicode, as cp1252.")
    ] = None,
    column: Annotated[str | None, Option(help="Tables: the column to send alone.")] = None,
    sheet: Annotated[str | None, Option(help="Tables: the sheet's name or number.")] = None,
    header_line: Annotated[int | None, Option(min=1, help="Tables: where the header is.")] = None,
    delimiter: Annotated[
        str | None, Option(callback=_one_character, help="Tables: what stands between cells.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="Tables: the decimal mark.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option(help="Tables: how to read 01/02/2030.")
    ] = None,
    years_from: Annotated[
        int | None, Option(min=1000, max=9900, help="Tables: the earliest two-digit year, as 1950.")
    ] = None,
    tenant: Tenant = None,
) -> None:
    """Run a capability, or a prompt, on each record of a file.

    If it is interrupted, repeat it: nothing runs twice.
    """
    from fanout_platform.cli.files.columns import Dialect
    from fanout_platform.cli.files.documents import Document, invalid
    from fanout_platform.cli.files.exports import Export
    from fanout_platform.cli.files.inputs import Inputs, read_records
    from fanout_platform.cli.files.prompts import AGENT_RUN
    from fanout_platform.cli.mapping.job import MapJob, find_capability

    asking = _prompt_of(prompt, prompt_file, schema, tier, cache)
    if asking and file is None:
        capability, file = AGENT_RUN, capability
    if file is None or (asking and capability != AGENT_RUN):
        raise _usage("Give a capability and a file, or else --prompt and a file")
    if file != "-" and Path(capability).is_file() and not Path(file).exists():
        raise invalid(f"The capability comes first: fanout map {shlex.join([file, capability])}")
    if restart and idempotency_key:
        raise _usage("--restart makes a new key, so leave out --idempotency-key")
    given: dict[str, Any] = {"maxParallel": max_parallel, "timeoutSeconds": timeout_seconds}
    given |= {"maxCostUsd": max_cost_usd, "name": name, "idempotencyKey": idempotency_key}
    given |= {"priority": priority or None, "fresh": fresh or None}
    given["stopAfter"] = stop_after_failures and {"failures": stop_after_failures}
    options = WorkOptions.parse({key: value for key, value in given.items() if value is not None})
    dialect = Dialect(delimiter, sheet, header_line, column, decimal, date_order, years_from)

    with ExitStack() as stack:
        inputs = stack.enter_context(closing(Inputs(first)))
        with Document.at(file, encoding) as document:
            sources = file, prompt_file, schema and schema.removeprefix("@")
            export = stack.enter_context(Export.to(out, sources, asking))
            client = stack.enter_context(connect(tenant))
            entry = find_capability(client.capabilities(), capability)
            retry_for_longer(client)
            _tune_interpreter()
            inputs.take(read_records(document, form, asking or entry.input_schema, dialect), entry)
        if not inputs.count:
            raise invalid(f"{document.name} has no records.")
        export.check_room(inputs.count)
        status = MapJob(client, capability, inputs, options, restart=restart).run(export)
    exit_by(status)


def _tune_interpreter() -> None:
    # Records come in pages of thousands, and each collection would walk them all for nothing.
    gc.freeze()
    gc.set_threshold(50_000)
    # The thread that sends needs the GIL after each round trip, or the workers run dry.
    sys.setswitchinterval(0.0005)


def _prompt_of(
    text: str | None, path: str | None, schema: str | None, tier: str | None, cache: str | None
) -> "Prompt | None":
    from fanout_platform.cli.files.documents import Document, json_argument
    from fanout_platform.cli.files.prompts import Prompt

    if path is not None:
        if text is not None:
            raise _usage("Give --prompt or --prompt-file, not both")
        with Document.at(path) as document:
            text = "".join(document.text()).replace("\r\n", "\n").strip()
    if text is None:
        if schema or tier or cache:
            raise _usage("--schema, --tier and --cache go with --prompt")
        return None
    options = {"tier": tier} if tier else {}
    if as_age(cache := cache or KEEP_ANSWERS, "--cache"):
        options["cache"] = cache
    return Prompt(text, json_argument(schema) if schema else None, options)


def _usage(mistake: str) -> FanoutError:
    return FanoutError("usage", f"{mistake}. See: fanout map --help")
