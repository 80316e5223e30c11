import gc
import threading

from tinygrad_mlp.compiler.collector import collector_paused


def test_the_collector_rests_until_the_last_thread_is_done():
    entered, may_leave = threading.Event(), threading.Event()

    def pause():
        with collector_paused():
            entered.set()
            may_leave.wait()

    first = threading.Thread(target=pause)
    first.start()
    entered.wait()
    with collector_paused():
        may_leave.set()
        first.join()
        assert not gc.isenabled()
    assert gc.isenabled()


def test_a_collector_that_the_user_stopped_stays_so():
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
