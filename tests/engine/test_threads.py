CAPABILITIES = """
import threading
from fanout_platform import capability

meeting = threading.Barrier(40)

@capability("meet")
def meet(waits: bool):
    return meeting.wait(timeout=20) if waits else "passed through"
"""


def test_blocking_runs_all_get_a_thread_even_among_quick_ones(processes, client, tmp_path):
    (tmp_path / "meet.py").write_text(CAPABILITIES)
    processes.worker(tmp_path / "meet.py", concurrency=50)
    for _ in range(3):
        done = client.map("meet", [False, True, False, True, False] * 20, wait_seconds=60)
        assert done.completed_children == 100
