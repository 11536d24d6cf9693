"""`fanout demo`."""

from fanout_platform.cli.waiting import exit_by


def demo() -> None:
    """Run a real fan-out, kill a worker midway, and see it finish. It needs no set-up."""
    from fanout_platform.demo.story import tell

    exit_by(tell().aggregate.status)
