"""A Python for each Django that Fanout supports, each with this checkout installed."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHONS = {"5.2": Path(sys.executable), "6": ROOT / ".venv-django6/bin/python"}


def python_of(django):
    """`make test` has built the environment. Otherwise this does, and installs nothing in ours."""
    if django == "6":
        make = ["make", "--silent", "--old-file=.venv/installed", "django6"]
        subprocess.run(make, cwd=ROOT, check=True)
    return PYTHONS[django]
