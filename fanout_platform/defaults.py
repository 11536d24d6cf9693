"""Fanout's own Django settings, from the environment. A project's settings may replace each."""

import os
from pathlib import Path
from typing import Any

from fanout_platform.environment import number

API_PATHS = r"/(v1/|(v1|mcp/?|metrics|healthz|readyz)$)"
# A wheel carries the templates inside the package, and a checkout beside it.
_package = Path(__file__).resolve().parent
TEMPLATE_FOLDERS = [_package / "templates", _package.parent / "templates"]

FANOUT_DATABASE = os.environ.get("FANOUT_DATABASE") or "default"
FANOUT_LEASE_SECONDS = number("FANOUT_LEASE_SECONDS", 10, least=1)
FANOUT_DRAIN_SECONDS = number("FANOUT_DRAIN_SECONDS", 30, least=0)
FANOUT_EMBEDDING_MODEL = os.environ.get("FANOUT_EMBEDDING_MODEL")
FANOUT_EMBEDDING_URL = os.environ.get("FANOUT_EMBEDDING_URL")
FANOUT_EMBEDDING_API_KEY = os.environ.get("FANOUT_EMBEDDING_API_KEY")
FANOUT_NEO4J_URL = os.environ.get("FANOUT_NEO4J_URL")
FANOUT_KEY_RATE = number("FANOUT_KEY_RATE", 2000, least=0)
FANOUT_SEND_TIMEOUT_SECONDS = number("FANOUT_SEND_TIMEOUT_SECONDS", 60, least=1)
FANOUT_METRICS_TOKEN = os.environ.get("FANOUT_METRICS_TOKEN")

# fanout_platform.settings sets these. An existing project has its own database and logins.
FANOUT_STANDALONE: bool = False
FANOUT_EMBEDDED_DATABASE: Any = None
FANOUT_CONSOLE_MIDDLEWARE: tuple[str, ...] = ()
