"""The table of `fanout metrics`."""

from fanout_platform.cli.text import Lines, Wire, count, table

VERDICTS = {True: "ok", False: "NOT OK", None: ""}
SPANS = {86400: "day", 3600: "hour", 60: "minute", 1: "second"}


def figures(reply: Wire) -> Lines:
    seconds = reply["windowSeconds"]
    span = next(count(seconds // size, name) for size, name in SPANS.items() if not seconds % size)
    header = (f"OVER THE LAST {span.upper()}", "VALUE", "HEALTHY", "")
    yield from table([header, *map(_row, reply["figures"])])
    yield ""
    if reply["healthy"]:
        yield "No figure is outside its healthy value."
    for figure in reply["figures"]:
        if advice := figure.get("advice"):
            yield f"{figure['title']}: {_value(figure)}. {advice}"


def _row(figure: Wire) -> tuple[str, ...]:
    labels = "".join(f" ({name} {value})" for name, value in figure.get("labels", {}).items())
    verdict = VERDICTS[figure.get("healthy")]
    return figure["title"] + labels, _value(figure), figure.get("target", ""), verdict


def _value(figure: Wire) -> str:
    if (value := figure["value"]) is None:
        return "-"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return {
        "bytes": f"{value:,.0f} B",
        "tokens": f"{value:,.0f}",
        "seconds": f"{number} s",
        "ratio": f"{value:.1%}",
        "usd": f"${value:,.4f}",
        "per_second": f"{number} runs/s",
    }.get(figure["unit"], number)
