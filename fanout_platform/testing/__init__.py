"""Test capabilities in memory, with no server, database or Django.

from fanout_platform.testing import Harness

def test_review():
    assert Harness().call(review, {"text": "..."})["verdict"] == "fix"
"""

from fanout_platform.testing.harness import Harness, RunFailed

__all__ = ["Harness", "RunFailed"]
