import time


def eventually(condition, timeout=30, every=0.03):
    """The first truthy value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(every)
    return value
