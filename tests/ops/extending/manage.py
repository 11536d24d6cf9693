#!/usr/bin/env python
import os
import sys

from django.core.management import execute_from_command_line

from fanout_platform.bootstrap import set_up_django

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
    if sys.argv[1:2] != ["fanout"]:  # Fanout's commands do this themselves when they need to.
        set_up_django()  # starts the embedded database, if that is the one in use
    execute_from_command_line(sys.argv)
