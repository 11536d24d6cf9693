"""`manage.py fanout COMMAND`, and `call_command("fanout", ...)`."""

import argparse
import io
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fanout_platform import cli


class Command(BaseCommand):
    help = "Run a Fanout command with this project's settings. To list them: manage.py fanout"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND")

    def run_from_argv(self, argv: list[str]) -> None:
        """Replace this process with the `fanout` command, so that the two cannot differ.

        Django has read its settings by now, and `demo` and `up` must set variables before that.
        """
        # The command and its children find the project beside manage.py, from any folder.
        # It may have added folders of its own to the path.
        added = [each for each in sys.path if Path(each).is_relative_to(sys.path[0])]
        own = [each for each in added[1:] if not Path(each).is_relative_to(sys.prefix)]
        folders = [sys.path[0], *own, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        os.execv(sys.executable, [sys.executable, "-P", "-m", cli.__name__, *argv[2:]])

    def handle(self, *args: str, **options: Any) -> str:
        """`call_command` stays in the caller's process, and so uses a test's database."""
        with redirect_stdout(io.TextIOWrapper(printed := io.BytesIO(), encoding="utf-8")):
            code = cli.run(list(args))
            sys.stdout.flush()
            text = printed.getvalue().decode()
        if code:
            raise CommandError(f"The command exited with code {code}.\n{text}", returncode=code)
        return text
