"""Draw the figures of `compare.py --all --out FILE`: plot.py FILE PICTURE"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PANELS = {
    "w1: children a second, with results stored": {
        "Fanout, Client.local": "fanout w1",
        "Fanout, HTTP": "fanout w1 via=http",
        "Fanout, MCP": "fanout w1 via=mcp",
        "Bare SQL loop": "sql w1",
        "PgQueuer, batched": "pgqueuer w1 store=2",
        "PgQueuer": "pgqueuer w1",
        "DBOS": "dbos w1 fanouts=20",
        "LangGraph": "langgraph w1 fanouts=20",
        "Celery": "celery w1 fanouts=20",
        "Temporal": "temporal w1 fanouts=5",
    },
    "w2: milliseconds for a fan-out of 20": {
        "Fanout, Client.local": "fanout w2",
        "Fanout, HTTP": "fanout w2 via=http",
        "Bare SQL loop": "sql w2",
        "PgQueuer": "pgqueuer w2",
        "DBOS": "dbos w2",
        "LangGraph": "langgraph w2",
        "Celery": "celery w2",
        "Temporal": "temporal w2",
    },
}

figures = json.loads(Path(sys.argv[1]).read_text())
picture = Figure(figsize=(11, 3.4), layout="constrained")
for axes, (title, known) in zip(picture.subplots(1, 2), PANELS.items(), strict=True):
    cases = {name: case for name, case in known.items() if case in figures}
    colors = ["#7c3aed" if name.startswith("Fanout") else "#a1a1aa" for name in cases]
    bars = axes.barh(list(cases), [figures[case]["value"] for case in cases.values()], color=colors)
    axes.bar_label(bars, fmt="{:,g}", padding=3)
    axes.set(title=title, xticks=[], xmargin=0.18)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
picture.savefig(sys.argv[2], dpi=110)
