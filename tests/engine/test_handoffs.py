from concurrent.futures import ThreadPoolExecutor

from fanout_apps.engine import handoffs
from fanout_apps.engine.handoffs import Handoff, hand_over, let_threads_wake


def test_the_journal_goes_on_once_every_thread_has_its_answer(monkeypatch):
    monkeypatch.setattr(handoffs, "LONGEST_WAKING_SECONDS", 600)
    first, second, refusal = Handoff(), Handoff(), ValueError()
    with ThreadPoolExecutor(2) as threads:
        handing = threads.submit(hand_over, [(first, 1), (second, refusal)])
        assert first.result() == 1
        was_done = handing.done()
        assert threads.submit(second.result).exception(30) is refusal
        handing.result(30)
    assert not was_done


def test_a_thread_that_never_comes_for_its_answer_holds_up_nobody():
    hand_over([(late := Handoff(), 1), (Handoff(), 2)])
    let_threads_wake()
    assert late.result() == 1
