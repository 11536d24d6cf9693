#!/usr/bin/env python
import sys

from django.core.management import execute_from_command_line

from fanout_platform.bootstrap import set_up_django

if __name__ == "__main__":
    set_up_django()
    execute_from_command_line(sys.argv)
